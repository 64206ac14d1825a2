// One opening of a card's node: what the kernel keeps for a context. A driver's subclass adds its own parts
// of the commands. All members need the engine's lock, and throw a Refusal.
#pragma once

#include <map>

#include "card/uverbs/bar.hpp"
#include "card/uverbs/queues.hpp"
#include "soft/engine/address_handle.hpp"

namespace verbsmith::card {

class CardAddress : public Object {
 public:
  static constexpr const char* kind = "address handle";

  CardAddress(Session& session, const Domain& domain, const ibv_ah_attr& attributes);

  const AddressHandle address;
};

class Session : private DeviceListener {
 public:
  explicit Session(Device& device);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  /// Call `close` first: the objects may use the subclass.
  virtual ~Session();

  /// Destroys what is left, as the kernel does.
  void close() noexcept;

  [[nodiscard]] Device& device() const noexcept { return context_->device(); }
  [[nodiscard]] Engine& engine() const noexcept { return context_->engine(); }
  [[nodiscard]] Context& context() const noexcept { return *context_; }
  [[nodiscard]] const std::shared_ptr<Context>& shared_context() const noexcept { return context_; }
  [[nodiscard]] Bar& bar() const noexcept { return *bar_; }

  /// The application asks for its context once, before anything else.
  void begin();
  [[nodiscard]] bool has_begun() const noexcept { return events_.has_value(); }
  /// For the asynchronous events.
  [[nodiscard]] EventFile& events() noexcept { return *events_; }

  template <typename Kind>
  Kind& add(std::unique_ptr<Kind> object) {
    Kind& added = *object;
    objects_.emplace(added.serial(), std::move(object));
    if constexpr (std::derived_from<Kind, Watched>) Watcher::get().watch(added);
    return added;
  }
  template <typename Kind>
  [[nodiscard]] Kind* find_or_null(std::uint32_t handle) const noexcept {
    Object* object = Object::at(handle);
    return object != nullptr && &object->session() == this ? dynamic_cast<Kind*>(object) : nullptr;
  }
  template <typename Kind>
  [[nodiscard]] Kind& find(std::uint32_t handle) const {
    Kind* object = find_or_null<Kind>(handle);
    if (object == nullptr) refuse(EINVAL, "this context has no {} with the handle {}", Kind::kind, handle);
    return *object;
  }
  /// Refuses one that is in use.
  void destroy(Object& object);

  [[nodiscard]] Domain& domain(std::uint32_t handle) const {
    return *context_->find<Domain>(handle, Domain::kind);
  }

  /// A file for events, which lasts until the application closes it and no object has it.
  std::shared_ptr<EventFile> open_channel();
  [[nodiscard]] std::shared_ptr<EventFile> find_channel(int descriptor) const;
  void forget_channel(int descriptor) noexcept { channels_.erase(descriptor); }

  /// The application's, once its calls have been wrapped.
  ibv_context* wrapped_context = nullptr;

  // The driver's parts. Each reads and answers the driver's attributes of the command.

  virtual void describe_context(Command& command) = 0;
  virtual void describe_device(Command& command) = 0;
  virtual void describe_domain(Command& command, const Domain& domain) = 0;
  virtual std::unique_ptr<CardAddress> create_address(const Domain& domain, const ibv_ah_attr& attributes,
                                                      Command& command) = 0;
  virtual std::unique_ptr<CardCq> create_cq(CqRequest request, Command& command) = 0;
  virtual std::unique_ptr<CardQp> create_qp(QpRequest request, Command& command) = 0;
  /// By default these two refuse.
  virtual std::unique_ptr<CardSrq> create_srq(SrqRequest request, Command& command);
  virtual std::unique_ptr<CardWq> create_wq(WqRequest request, Command& command);
  /// Where new device memory lies. By default it refuses.
  virtual std::shared_ptr<std::byte[]> place_device_memory(std::size_t size, Command& command);
  /// False for a method that it does not have.
  virtual bool serve_driver_method(Command& /*command*/) { return false; }
  /// Sets a clock that the provider reads from the card's memory.
  virtual void update_clock() noexcept {}

 private:
  void on_device_event(ibv_event_type event, std::uint8_t port) noexcept final;

  std::shared_ptr<Context> context_;
  std::shared_ptr<Bar> bar_;
  std::optional<EventFile> events_;
  std::map<int, std::shared_ptr<EventFile>> channels_;
  std::map<std::uint64_t, std::unique_ptr<Object>> objects_;  ///< by their serials
};

}  // namespace verbsmith::card
