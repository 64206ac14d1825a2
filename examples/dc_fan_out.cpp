// One DC initiator writes to 100 targets, where RC would take 100 QPs on its side too. It needs an mlx5 card,
// real or emulated:
//
//   verbsmith run --card mlx5 -- dc-fan-out
#include <chrono>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <vector>

#include <verbsmith/memory_region.hpp>
#include <verbsmith/mlx5/dc.hpp>

using namespace verbsmith;
using namespace std::chrono_literals;

constexpr std::uint32_t target_count = 100;

/// What a target's process would hand to the initiator's.
struct Offer {
  mlx5::DcAddress address;
  RemoteSlice mailbox;
};

int main() try {
  const Context context = mlx5::open();

  // The targets, each with a key and a mailbox of its own. One SRQ and one CQ serve them all.
  const ProtectionDomain target_pd = context.create_pd();
  const SharedReceiveQueue srq = target_pd.create_srq({.max_wr = 1});
  const CompletionQueue arrivals = context.create_cq(1);
  const MemoryRegion mailboxes =
      target_pd.allocate(target_count * sizeof(std::uint64_t), Access::local_write | Access::remote_write);
  std::vector<mlx5::DcTarget> targets;
  std::vector<Offer> offers;
  for (std::uint32_t index = 0; index < target_count; ++index) {
    targets.push_back(mlx5::create_dc_target(target_pd, {.key = 1000 + index, .srq = srq, .cq = arrivals}));
    offers.push_back({targets.back().address(),
                      mailboxes.remote().slice(index * sizeof(std::uint64_t), sizeof(std::uint64_t))});
  }

  // The initiator. It is ready at once, since it has no peer to connect to.
  const ProtectionDomain pd = context.create_pd();
  const mlx5::DcInitiator initiator =
      mlx5::create_dc_initiator(pd, {.capacity = {.max_send_wr = target_count, .max_inline_data = 8}});
  std::vector<mlx5::DcRoute> routes;
  routes.reserve(offers.size());
  for (const Offer& offer : offers) routes.emplace_back(pd, offer.address);

  // One doorbell for all, and one completion, which stands for those before it.
  auto batch = initiator.batch();
  for (std::uint64_t index = 0; index < target_count; ++index) {
    const std::uint64_t square = index * index;
    batch.write(std::as_bytes(std::span(&square, 1)), offers[index].mailbox)
        .to(routes[index])
        .flags(index + 1 == target_count ? SendFlags::signaled : SendFlags::none);
  }
  batch.submit();
  initiator.send_cq().wait(10s).check();

  std::uint32_t right = 0;
  for (std::uint64_t index = 0; index < target_count; ++index) {
    std::uint64_t value = 0;
    std::memcpy(&value, &mailboxes.bytes()[index * sizeof value], sizeof value);
    if (value == index * index) ++right;
  }
  std::cout << "On " << context.name() << ", DC initiator " << initiator.number() << " wrote to targets "
            << targets.front().number() << " to " << targets.back().number() << " in one batch.\n"
            << right << " of " << target_count << " mailboxes hold the right value.\n";
  return right == target_count ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "dc-fan-out: " << error.what() << '\n';
  return 1;
}
