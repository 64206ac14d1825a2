#include "card/card.hpp"

#include "card/libibverbs.hpp"
#include "support/environment.hpp"

namespace verbsmith::card {
namespace {

const Card* find_card() noexcept {
  for (const Card* card : {&mlx5_card, &efa_card}) {
    if (support::setting("VERBSMITH_CARD") == card->name) return card;
  }
  return nullptr;
}

}  // namespace

const Card* chosen_card() noexcept {
  static const Card* const card = [] {
    const Card* found = find_card();
    choose_device_profiles(found != nullptr ? found->profiles : [] { return std::vector<DeviceProfile>(); });
    cm::use_verbs_of(real_libibverbs);
    return found;
  }();
  return card;
}

std::vector<DeviceProfile> profiles_for(const Card& card, std::vector<DeviceProfile> (*fallback)()) {
  const std::string choice(support::setting("VERBSMITH_PROFILE"));
  std::vector<DeviceProfile> devices = choice.empty() ? fallback() : load_profile(choice);
  for (std::size_t index = 0; index < devices.size(); ++index) {
    if (devices[index].name == support::format("soft{}", index))
      devices[index].name = support::format("{}_{}", card.name, index);
  }
  return devices;
}

}  // namespace verbsmith::card
