// An old libibverbs and an old kernel, played by changing the driver's table in a child process.
#include <net/if.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include "driver/tables.hpp"
#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

namespace fs = std::filesystem;

void with_table(const std::function<void(driver::Verbs&)>& body) {
  const Peer child(Placement::processes,
                   [&](const Line&) { body(const_cast<driver::Verbs&>(driver::get().verbs)); });
}

void remove_what_release_28_lacks(driver::Verbs& verbs) {
  const driver::Verbs missing = driver::refusing_driver("").verbs;
  verbs.query_gid_ex = missing.query_gid_ex;
  verbs.query_gid_table = missing.query_gid_table;
  verbs.get_device_index = missing.get_device_index;
  verbs.is_fork_initialized = missing.is_fork_initialized;
  driver::complete_older_library(verbs);
}

std::vector<std::string> texts(const std::vector<GidEntry>& table) {
  std::vector<std::string> lines;
  lines.reserve(table.size());
  for (const GidEntry& entry : table) lines.push_back(to_string(entry));
  return lines;
}

/// Gives a soft device the files in which a kernel describes its GIDs.
void describe_gids(const Context& context, const fs::path& folder) {
  const fs::path attributes = folder / "ports/1/gid_attrs";
  fs::create_directories(attributes / "types");
  fs::create_directories(attributes / "ndevs");
  for (const GidEntry& entry : context.query_gid_table()) {
    std::ofstream(attributes / "types" / std::to_string(entry.index)) << "RoCE v2\n";
    char name[IF_NAMESIZE]{};
    if_indextoname(entry.interface_index, name);
    std::ofstream(attributes / "ndevs" / std::to_string(entry.index)) << name << '\n';
  }
  folder.string().copy(context.native()->device->ibdev_path, IBV_SYSFS_PATH_MAX - 1);
  context.native()->device->ibdev_path[folder.string().size()] = '\0';
}

bool child_has(const MemoryRegion& region) {
  const pid_t child = fork();
  if (child == 0) _exit(msync(region.bytes().data(), 1, MS_ASYNC) == 0 ? 0 : 1);
  int status = 0;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(OlderLibrary, GivesTheSameGidsAndConnects) {
  const fs::path folder = fs::temp_directory_path() / ("verbsmith-gids-" + std::to_string(getpid()));
  with_table([&](driver::Verbs& verbs) {
    const Context context = Context::open();
    if (driver_name() == "soft") describe_gids(context, folder);
    const std::vector<GidEntry> table = context.query_gid_table();
    remove_what_release_28_lacks(verbs);

    EXPECT_EQ(texts(context.query_gid_table()), texts(table));
    EXPECT_EQ(to_string(context.query_gid_entry(1, table.back().index)), to_string(table.back()));
    const int slots = context.query_port().gid_tbl_len;
    EXPECT_ERROR(context.query_gid_entry(1, slots - 1), ENODATA, "empty");
    EXPECT_ERROR(context.query_gid_entry(1, slots), EINVAL, "outside its table");
    EXPECT_ERROR(context.query_gid_entry(257, 0), EINVAL, "no port 257");
    EXPECT_ERROR(context.query_gid_table({}), EINVAL, "0 entries");
    EXPECT_EQ(context.device().index(), -1);

    const Pair pair;
    pair.client.qp.post_write(pair.client.memory.slice(0, 8), pair.client.remote);
    EXPECT_EQ(pair.client.next_send().status(), Status::success);
  });
  fs::remove_all(folder);
}

TEST(OlderLibrary, NamesEachNewerCallThatItLacks) {
  with_table([](driver::Verbs& verbs) {
    const Side side;
    const driver::Driver missing = driver::refusing_driver("system");
    const_cast<driver::Driver&>(driver::get()).take_failure_detail = missing.take_failure_detail;
    verbs.alloc_buf = missing.verbs.alloc_buf;
    verbs.alloc_dmah = missing.verbs.alloc_dmah;
    verbs.reg_mr_ex = missing.verbs.reg_mr_ex;
    verbs.query_port_speed = missing.verbs.query_port_speed;
    verbs.create_comp_cntr = missing.verbs.create_comp_cntr;
    verbs.query_comp_cntr_caps = missing.verbs.query_comp_cntr_caps;
    const newer::MrInitAttr range{
        .length = 8, .comp_mask = newer::IBV_REG_MR_MASK_ADDR, .addr = side.memory.bytes().data()};
    EXPECT_ERROR(side.pd.register_memory(range, {}), EOPNOTSUPP, "ibv_reg_mr_ex", "too old");
    EXPECT_ERROR(side.pd.allocate_buffer(8), EOPNOTSUPP, "ibv_alloc_buf", "too old");
    EXPECT_ERROR(side.context.create_dma_handle(DmaHandleOptions{}), EOPNOTSUPP, "ibv_alloc_dmah");
    EXPECT_ERROR(side.context.query_port_speed(), EOPNOTSUPP, "ibv_query_port_speed");
    EXPECT_ERROR(side.context.create_completion_counter(), EOPNOTSUPP, "ibv_create_comp_cntr");
    EXPECT_ERROR(side.context.query_completion_counters(), EOPNOTSUPP, "ibv_query_comp_cntr_caps");
  });
}

TEST(OlderLibrary, RemembersThatForkSupportWasEnabled) {
  with_table([](driver::Verbs& verbs) {
    remove_what_release_28_lacks(verbs);
    EXPECT_EQ(fork_status(), ForkStatus::disabled);
    enable_fork_support();
    EXPECT_EQ(fork_status(), ForkStatus::enabled);
  });
}

TEST(OlderKernel, AChildLacksThePinnedPagesThatTheLibraryAllocated) {
  with_table([](driver::Verbs& verbs) {
    verbs.is_fork_initialized = [] { return IBV_FORK_DISABLED; };
    const ProtectionDomain pd = Context::open().create_pd();
    EXPECT_FALSE(child_has(pd.allocate(100)));

    alignas(1 << 16) static std::array<std::byte, 1 << 16> own;
    const MemoryRegion region = pd.register_memory(own);
    EXPECT_TRUE(child_has(region)) << "the caller's pages may hold what a child needs";
    auto hidden = keep_from_children(own);
    EXPECT_FALSE(child_has(region));
    hidden.reset();
    EXPECT_TRUE(child_has(region));
    EXPECT_ERROR(keep_from_children(std::span(own).subspan(1)), EINVAL, "whole mapped pages");
  });
}

TEST(NewerKernel, AChildGetsItsCopy) {
  with_table([](driver::Verbs& verbs) {
    verbs.is_fork_initialized = [] { return IBV_FORK_UNNEEDED; };
    EXPECT_TRUE(child_has(Context::open().create_pd().allocate(100)));
  });
}

}  // namespace
}  // namespace verbsmith::test
