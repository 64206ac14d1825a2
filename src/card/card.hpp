// An emulated card: what the kernel's driver and the hardware are to the real libibverbs and a real provider.
// docs/cards.md lists what each does.
#pragma once

#include <memory>

#include "soft/engine/device.hpp"

namespace verbsmith::card {

// A card is a front end of the soft device's engine, and uses its words throughout.
using namespace soft;

class Session;

struct Card {
  const char* name;  ///< the start of its devices' names too
  const char* kernel_driver;
  const char* node_type;
  /// Its devices, from VERBSMITH_PROFILE or its own default, without the features that it lacks.
  std::vector<DeviceProfile> (*profiles)();
  std::unique_ptr<Session> (*open)(Device& device);
};

extern const Card mlx5_card;
extern const Card efa_card;

/// That of VERBSMITH_CARD, or null if that names none. The first call makes the process's devices that
/// card's, and has the connection manager use the real libibverbs.
const Card* chosen_card() noexcept;

/// VERBSMITH_PROFILE's devices, or else those of `fallback`. One that has no name of its own is named for the
/// card.
std::vector<DeviceProfile> profiles_for(const Card& card, std::vector<DeviceProfile> (*fallback)());

}  // namespace verbsmith::card
