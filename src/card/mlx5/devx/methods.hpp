// DevX: the kernel's methods through which an application sends commands to the card's firmware itself.
#pragma once

#include "card/uverbs/session.hpp"

namespace verbsmith::card::mlx5::devx {

/// The event queue of a completion vector. No command makes another.
constexpr std::uint32_t event_queue_of(std::uint32_t vector) noexcept { return vector + 1; }

class Methods {
 public:
  explicit Methods(Session& session) noexcept : session_(session) {}

  /// False for a method that it does not have. Throws a Refusal.
  bool serve(Command& command);

 private:
  struct Channel {
    std::weak_ptr<EventFile> file;
    bool omits_data = false;
    bool takes_answers = false;  ///< those of asynchronous queries, and no events
  };

  void send_general(Command& command);
  void create_object(Command& command);
  void modify_object(Command& command);
  void query_object(Command& command);
  void destroy_object(Command& command);
  void register_umem(Command& command);
  void deregister_umem(Command& command);
  void query_event_queue(Command& command);
  void open_channel(Command& command);
  void subscribe(Command& command);
  void open_answer_channel(Command& command);
  void query_object_later(Command& command);

  [[nodiscard]] Object& object_of(const Command& command, unsigned attribute) const;
  [[nodiscard]] const Channel& channel_of(const Command& command, unsigned attribute, bool takes_answers);

  Session& session_;
  std::map<int, Channel> channels_;  ///< by the application's descriptor
};

}  // namespace verbsmith::card::mlx5::devx
