// The choice of driver. It is made once for a process, so each test makes it in a child.
#include <dlfcn.h>

#include <filesystem>

#include "driver/tables.hpp"
#include "support/peers.hpp"

namespace verbsmith::test {
namespace {

namespace fs = std::filesystem;

void with_driver(const char* setting, const std::function<void()>& body) {
  const Peer child(Placement::processes, [&](const Line&) {
    setenv("VERBSMITH_DRIVER", setting, 1);
    body();
  });
}

bool host_has_a_device() {
  std::error_code missing;
  return !fs::is_empty("/sys/class/infiniband", missing) && !missing;
}

TEST(Choice, AWrongSettingListsTheRightOnes) {
  with_driver("hardware", [] {
    EXPECT_ERROR(devices(), EINVAL, "VERBSMITH_DRIVER", "'hardware'", "auto, system or soft");
    EXPECT_ERROR(Context::open(), EINVAL, "VERBSMITH_DRIVER");
  });
}

TEST(Choice, SoftNeedsNoneOfRdmaCore) {
  with_driver("soft", [] {
    EXPECT_EQ(Context::open().name(), "soft0");
    EXPECT_EQ(driver_name(), "soft");
    EXPECT_EQ(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD), nullptr);
  });
}

TEST(Choice, AutoTakesTheSystemsDevicesIfThereAreAny) {
  for (const char* setting : {"auto", ""}) {
    with_driver(setting, [] { EXPECT_EQ(driver_name(), host_has_a_device() ? "system" : "soft"); });
  }
}

TEST(Choice, SystemNeverFallsBack) {
  with_driver("system", [] {
    EXPECT_EQ(driver_name(), "system");
    EXPECT_ERROR(Context::open("soft0"), ENODEV, "soft0", "the system driver");
  });
}

TEST(Choice, AutoRefusesHardwareThatCannotBeUsed) {
  if (host_has_a_device()) GTEST_SKIP() << "libibverbs would find this host's own device by netlink";
  const fs::path sysfs = fs::temp_directory_path() / ("verbsmith-sysfs-" + std::to_string(getpid()));
  fs::create_directories(sysfs / "class/infiniband/mlx5_3");
  with_driver("auto", [&] {
    setenv("SYSFS_PATH", sysfs.c_str(), 1);
    EXPECT_ERROR(devices(), ENODEV, "mlx5_3", "ib_uverbs", "VERBSMITH_DRIVER=soft");
  });
  fs::remove_all(sysfs);
}

TEST(Table, AMissingFunctionFailsAndIsNamed) {
  const driver::Driver table = driver::refusing_driver("system");
  errno = 0;
  EXPECT_EQ(table.verbs.import_device(0), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  EXPECT_NE(table.take_failure_detail().find("ibv_import_device"), std::string::npos);
  EXPECT_EQ(table.take_failure_detail(), "");
  EXPECT_EQ(table.cm.listen(nullptr, 0), -1);
  EXPECT_NE(table.take_failure_detail().find("librdmacm"), std::string::npos);
}

TEST(Table, EveryFunctionThatIsInstalledIsFoundUnderItsVersion) {
  with_driver("system", [] {
    const driver::Driver refusing = driver::refusing_driver("");
    const driver::Driver& system = driver::get();
    const driver::Driver soft = driver::soft_driver();
    // librdmacm depends on libibverbs, so this handle reaches both.
    void* installed = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_NOLOAD);
    ASSERT_NE(installed, nullptr);
#define EXPECT_FOUND(entry, symbol)          \
  EXPECT_TRUE(soft.entry != refusing.entry); \
  EXPECT_TRUE(system.entry != refusing.entry || dlsym(installed, #symbol) == nullptr);
#define EXPECT_VERB(function, symbol, version) EXPECT_FOUND(verbs.function, symbol)
#define EXPECT_CM(function, symbol, version) EXPECT_FOUND(cm.function, symbol)
    VERBSMITH_VERBS_FUNCTIONS(EXPECT_VERB)
    VERBSMITH_CM_FUNCTIONS(EXPECT_CM)
  });
}

}  // namespace
}  // namespace verbsmith::test
