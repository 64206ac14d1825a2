// For the mistakes that the library guards against on a NIC, in ways that the soft device's strict mode
// cannot see.
#pragma once

namespace verbsmith::driver {

/// While it lives, strict mode does not hold that rule against this thread's calls. Null waives none.
class Waiver {
 public:
  explicit Waiver(const char* rule) noexcept { waive(rule); }
  Waiver(const Waiver&) = delete;
  Waiver& operator=(const Waiver&) = delete;
  ~Waiver() { waive(nullptr); }

 private:
  static void waive(const char* rule) noexcept;
};

}  // namespace verbsmith::driver
