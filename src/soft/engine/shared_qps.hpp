// The XRC receive QPs of domains that several engines have open.
//
// Such a QP belongs to its domain, and not to one process. Its attributes are announced to all engines, and
// each that needs it makes a copy. A requester sends straight to the engine of the SRQ that it names, so the
// data is copied no more often than for RC, and the QP outlives its maker for as long as anybody holds it.
#pragma once

#include <infiniband/verbs.h>

#include <compare>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "soft/engine/listeners.hpp"
#include "soft/wire/packet.hpp"

namespace verbsmith::soft {

class Engine;
class Qp;

/// The file that an XRC domain was opened on, for one device of one host.
struct XrcDomainName {
  auto operator<=>(const XrcDomainName&) const = default;

  std::uint64_t file_system = 0;
  std::uint64_t inode = 0;
  std::uint32_t host = 0;
  std::uint32_t device = 0;
};

/// A receive QP reaches the SRQs that have the same one. Without a name it is private to its engine.
struct XrcDomain {
  std::optional<XrcDomainName> name;
};

/// Travels between engines as it is.
struct SharedQpNotice {
  static constexpr std::uint32_t no_event = ~0U;

  XrcDomainName domain;
  std::uint32_t number = 0;
  std::uint32_t revision = 0;      ///< of the attributes; the highest counts
  std::uint32_t is_held = 0;       ///< by the sender, from now on
  std::uint32_t event = no_event;  ///< an ibv_event_type, if that is why the QP has failed
  ibv_qp_attr attributes{};
};

class SharedQps final : private EventListener {
 public:
  explicit SharedQps(Engine& engine) noexcept : engine_(engine) {}

  // For front ends. They ignore a QP that is not shared.

  /// Counts a handle of the application's, and takes it off again.
  void hold(const std::shared_ptr<Qp>& qp);
  void release(const Qp& qp) noexcept;
  /// This engine's copy, or null if nobody holds that QP.
  std::shared_ptr<Qp> find(const std::shared_ptr<const XrcDomain>& domain, std::uint32_t number);
  /// The application has closed the domain.
  void drop_copies(const XrcDomain& domain) noexcept;

  // For the engine.

  void on_changed(const Qp& qp, std::optional<ibv_event_type> event) noexcept;
  void on_retired(const Qp& qp) noexcept;
  /// The copy that an XRC request is for, or null.
  Qp* receiver_of(const Header& request) noexcept;
  [[nodiscard]] Qp* copy_of(std::uint32_t number) const noexcept;
  [[nodiscard]] std::vector<Qp*> copies() const;
  void clear() noexcept;

  // For the fabric. `origin` stands for the engine that is at the other end.

  [[nodiscard]] std::vector<SharedQpNotice> own_holds() const;
  void receive(const void* origin, const SharedQpNotice& notice);
  void forget(const void* origin) noexcept;
  /// Drops the QPs that nobody holds. One engine's release may be read before another's earlier hold, so this
  /// waits until the fabric has caught up with all.
  void drop_unheld() noexcept {
    if (may_have_unheld_) drop_unheld_now();
  }

 private:
  using Key = std::pair<std::uint32_t, XrcDomainName>;

  struct Entry {
    [[nodiscard]] bool is_held() const noexcept { return own_handles != 0 || !holders.empty(); }

    SharedQpNotice latest;
    unsigned own_handles = 0;
    std::vector<const void*> holders;
    std::shared_ptr<Qp> copy;  ///< or the QP itself, in the engine that made it
  };

  Entry* entry_of(const Qp& qp) noexcept;
  void announce(Entry& entry) noexcept;
  void follow(Entry& entry) noexcept;
  void drop_unheld_now() noexcept;
  void on_event(ibv_event_type /*event*/) noexcept override {}

  Engine& engine_;
  std::map<Key, Entry> entries_;
  bool may_have_unheld_ = false;
  bool is_following_ = false;  ///< a copy is being changed to match the others, which need no notice of that
};

}  // namespace verbsmith::soft
