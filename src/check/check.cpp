// The order of the checks, and which of them a failure leaves out.
#include "check/check.hpp"

#include <algorithm>

#include "check/device.hpp"
#include "check/host.hpp"
#include "check/traffic.hpp"
#include "support/environment.hpp"
#include "support/format.hpp"
#include "support/words.hpp"
#include "verbsmith/error.hpp"
#include "verbsmith/faults.hpp"

namespace verbsmith::check {
namespace {

using enum Result;
using support::format;
using support::setting;

struct TrafficCheck {
  std::string_view name;
  Verdict (*run)(const Target&);
};

constexpr TrafficCheck traffic_checks[] = {{"cm", check_cm},
                                           {"cq_ud", check_cq_over_ud},
                                           {"cq_rc", check_cq_over_rc},
                                           {"cq_xrc", check_cq_over_xrc},
                                           {"tso", check_tso},
                                           {"mlx5", check_mlx5}};

/// What the library gives a program here.
struct Listing {
  std::string driver;
  std::vector<Device> devices;
  std::optional<Error> failure;

  Listing() {
    try {
      driver = driver_name();
      devices = verbsmith::devices();
      // Reads the settings that listing does not.
      if (driver == "soft") std::ignore = Faults("");
    } catch (const Error& error) {
      failure = error;
    }
  }

  [[nodiscard]] const Device* find(std::string_view name) const {
    const auto found = std::ranges::find(devices, name, &Device::name);
    return found != devices.end() ? &*found : nullptr;
  }
};

template <typename Check>
Verdict verdict_of(Check check) {
  try {
    return check();
  } catch (const std::exception& error) {
    return {failed, error.what()};
  }
}

class Checker {
 public:
  Checker(const Options& options, const std::function<void(const Finding&)>& report)
      : options_(options), report_(report) {}

  std::string run() {
    if (check_host()) {
      if (!listing_.devices.empty()) note("fork", verdict_of(diagnose_fork));
      chosen_ = chosen_devices();
      for (const std::string& name : chosen_) check_device(name);
    }
    return listing_.driver;
  }

 private:
  /// True unless it failed.
  bool note(std::string_view name, const Verdict& verdict, Stage stage = Stage::setup) const {
    report_({name, stage, device_, port_, verdict});
    return !verdict.failed();
  }

  /// False if there is no point in going on to the devices.
  bool check_host() {
    const bool is_soft = listing_.driver == "soft";
    if (listing_.failure && listing_.failure->code() == std::errc::address_in_use) {
      return note("settings",
                  {failed, listing_.failure->what(),
                   "Set VERBSMITH_FABRIC to another name, in each process that is to take part."});
    }
    if (listing_.failure && (is_soft || listing_.failure->code() == std::errc::invalid_argument)) {
      return note("settings", {failed, listing_.failure->what(), "Correct the setting, or unset it."});
    }
    if (is_soft && listing_.devices.empty()) {
      return note("settings", {failed, "The settings leave the soft driver with no device.",
                               "Take the remove-device rule out of VERBSMITH_FAULTS, or list a device in "
                               "VERBSMITH_PROFILE's file."});
    }
    if (is_soft && !setting("VERBSMITH_FAULTS").empty()) {
      note("settings", {warning, "VERBSMITH_FAULTS makes the soft device fail on purpose.",
                        "Unset it, unless you mean to rehearse failures."});
    }
    if (setting("VERBSMITH_DRIVER") == "soft") {
      note("hardware", {skipped, "VERBSMITH_DRIVER is soft."});
    } else if (hardware_ = kernel_devices(); hardware_.empty()) {
      const bool required =
          listing_.devices.empty() || (!options_.device.empty() && !listing_.find(options_.device));
      note("hardware", diagnose_missing_hardware(required));
    } else {
      return check_rdma_core();
    }
    if (is_soft) note("driver", {passed, "Programs get the soft device, which reaches only this host."});
    return true;
  }

  bool check_rdma_core() {
    note("hardware", {passed, format("The kernel has {}.", support::joined(known_devices()))});
    const bool has_module = note("module", diagnose_verbs_module());
    has_library_ = note("libibverbs", diagnose_libibverbs());
    has_cm_ = has_library_ && note("rdma_cm", diagnose_rdma_cm());
    return has_module;
  }

  [[nodiscard]] std::vector<std::string> known_devices() const {
    std::vector<std::string> names;
    names.reserve(hardware_.size());
    for (const KernelDevice& device : hardware_) names.push_back(device.name);
    for (const Device& device : listing_.devices) {
      if (std::ranges::count(names, device.name()) == 0) names.emplace_back(device.name());
    }
    return names;
  }

  std::vector<std::string> chosen_devices() {
    std::vector<std::string> known = known_devices();
    if (options_.device.empty()) return known;
    if (std::ranges::count(known, options_.device) != 0) return {options_.device};
    std::string advice =
        known.empty() ? "" : format("Name one of these, or none for all: {}.", support::joined(known));
    if (listing_.driver != "soft" && options_.device.starts_with("soft")) {
      advice = "For the soft device, set VERBSMITH_DRIVER=soft.";
    }
    note("device", {failed, format("There is no RDMA device '{}'.", options_.device), advice});
    return {};
  }

  bool check_access(const KernelDevice& device) const {
    if (!note("node", diagnose_node(device.node))) return false;
    const bool permitted = note("permissions", diagnose_permissions(device.node));
    const bool listed = listing_.find(device.name) != nullptr;
    // A libibverbs that cannot open the node may leave the device out, whatever its providers.
    if (!has_library_ || (!permitted && !listed)) return false;
    return note("provider", diagnose_provider(device.name, listed)) && permitted;
  }

  void check_device(const std::string& name) {
    device_ = name;
    port_ = 0;
    const auto in_kernel = std::ranges::find(hardware_, name, &KernelDevice::name);
    if (in_kernel != hardware_.end() && !check_access(*in_kernel)) return;

    Context context;
    unsigned ports = 0;
    const auto open = [&] {
      context = listing_.find(name)->open();
      ports = context.query_device().phys_port_cnt;
      return Verdict{passed, format("It opens, and has {} port{}.", ports, ports == 1 ? "" : "s")};
    };
    if (!note("device", verdict_of(open))) return;
    // The soft device locks no memory.
    const bool has_memory =
        listing_.driver == "soft" || note("memlock", verdict_of([&] { return diagnose_memlock(context); }));
    for (port_ = 1; port_ <= ports; ++port_) check_port(context, has_memory);
  }

  [[nodiscard]] bool is_any_port_active() const {
    return std::ranges::any_of(chosen_, [&](const std::string& name) {
      const Device* device = listing_.find(name);
      try {
        return device != nullptr && has_active_port(device->open());
      } catch (const Error&) {
        return false;  // which that device's own checks report
      }
    });
  }

  void check_port(const Context& context, bool has_memory) const {
    const auto port = static_cast<std::uint8_t>(port_);
    const Verdict state = verdict_of([&] {
      Verdict verdict = diagnose_port(context, port);
      // A card's second port is often left unplugged, and most drivers make each port a device of its own.
      if (verdict.failed() && (has_active_port(context) || is_any_port_active())) verdict.result = warning;
      return verdict;
    });
    note("port", state);
    if (state.result != passed) return;
    if (!note("gid", verdict_of([&] { return diagnose_gid(context, port); })) || !has_memory) return;

    for (const TrafficCheck& check : traffic_checks) {
      const auto run = [&] {
        if (check.run == check_cm && !has_cm_) return Verdict{skipped, "It needs rdma_cm, which failed."};
        return check.run({context.device(), port, Wait(options_.timeout).started()});
      };
      note(check.name, verdict_of(run), Stage::traffic);
    }
  }

  const Options& options_;
  const std::function<void(const Finding&)>& report_;
  const Listing listing_;
  std::vector<KernelDevice> hardware_;
  std::vector<std::string> chosen_;
  bool has_library_ = true;
  bool has_cm_ = true;
  std::string device_;  ///< With `port_`, what is being checked.
  unsigned port_ = 0;
};

}  // namespace

std::string run(const Options& options, const std::function<void(const Finding&)>& report) {
  return Checker(options, report).run();
}

}  // namespace verbsmith::check
