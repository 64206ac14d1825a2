// A key-value server for many clients, with one thread, one SRQ and one pool of buffers. A request is a line
// of text, and so is its answer.
//
// A client may die at any moment. Its QP may then hold a receive of the SRQ's, and answers that were never
// sent. Destroying the QP would lose their buffers, so the server drains it first: see `dismiss`.

#include <poll.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <iostream>
#include <string>
#include <unordered_map>
#include <utility>
#include <verbsmith/verbsmith.hpp>

namespace vs = verbsmith;
using namespace std::chrono_literals;

namespace {

constexpr const char* usage = R"(usage: key-value server|client ADDRESS [PORT]
ADDRESS is that of the server's RDMA interface; 127.0.0.1 on the soft device.
The client reads requests from standard input, one a line: `put KEY VALUE` or `get KEY`.
)";

constexpr std::size_t longest_message = 1024;
constexpr std::uint32_t receives = 128;
constexpr std::size_t most_clients = 64;
constexpr std::uint32_t send_queue_depth = 8;
/// A client that leaves more answers than this unread is dismissed, so it cannot starve the others of
/// buffers.
constexpr std::size_t most_unread = 32;
constexpr std::size_t buffer_count = receives + most_clients * most_unread;

std::string_view text_of(const vs::OwnedSlice& message) {
  return {reinterpret_cast<const char*>(message.bytes().data()), message.size()};
}

/// Returns the part of `buffer` that now holds `text`.
vs::OwnedSlice store(const vs::OwnedSlice& buffer, std::string_view text) {
  vs::OwnedSlice message = buffer.slice(0, text.size());
  std::ranges::copy(std::as_bytes(std::span(text)), message.bytes().begin());
  return message;
}

class Table {
 public:
  std::string answer(std::string_view request) {
    const std::string_view verb = next_word(request);
    const std::string key(next_word(request));
    if (verb == "put" && !key.empty()) {
      values_[key] = request;
      return "stored";
    }
    if (verb != "get" || key.empty() || !request.empty()) return "error: say `put KEY VALUE` or `get KEY`";
    const auto entry = values_.find(key);
    return entry == values_.end() ? "missing" : "value " + entry->second;
  }

 private:
  static std::string_view next_word(std::string_view& text) {
    const std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(text.size(), word.size() + 1));
    return word;
  }

  std::unordered_map<std::string, std::string> values_;
};

class Server {
 public:
  explicit Server(const vs::SocketAddress& address) {
    listener_.bind(address);
    context_ = listener_.context();
    pool_ = vs::BufferPool(listener_.pd(), buffer_count, longest_message);
    wakeups_ = context_.create_channel();
    // Each completion stands for a buffer, so neither CQ can overrun.
    received_ = context_.create_cq({.entries = receives, .channel = wakeups_});
    sent_ = context_.create_cq({.entries = buffer_count, .channel = wakeups_});
    srq_ = listener_.pd().create_srq({.max_wr = receives});
    listener_.listen();
    std::cout << "listening at " << listener_.local_address() << '\n';
  }

  [[noreturn]] void run() {
    for (;;) {
      while (const auto event = connections_.poll()) on_connection_event(*event);
      while (const auto event = context_.poll_event()) on_device_event(*event);
      while (wakeups_.poll()) {
      }
      // Armed before the last look, so that no completion comes unseen in between.
      received_.arm();
      sent_.arm();
      const bool busy = take_completions();
      if (!busy) forget_drained_clients();

      std::array<pollfd, 3> sources{
          {{connections_.fd(), POLLIN, 0}, {context_.event_fd(), POLLIN, 0}, {wakeups_.fd(), POLLIN, 0}}};
      ::poll(sources.data(), sources.size(), busy ? 0 : -1);
    }
  }

 private:
  struct Client {
    vs::CmId id;
    vs::QueuePair qp;
    std::deque<vs::OwnedSlice> waiting{};  ///< answers for which the send queue had no room
    std::size_t sending = 0;
    bool dismissed = false;
    bool takes_receives = true;
  };

  void on_connection_event(const vs::CmEvent& event) {
    if (event.id == listener_) return event.check();
    if (event.type == vs::CmEventType::connect_request) return admit(event.id);
    if (event.type == vs::CmEventType::disconnected || !event.failure.empty())
      dismiss(event.id.qp().number());
  }

  void admit(const vs::CmId& id) {
    try {
      if (clients_.size() == most_clients) return id.reject("too many clients");
      const vs::QueuePair& qp = id.create_qp({.send_cq = sent_,
                                              .recv_cq = received_,
                                              .srq = srq_,
                                              .capacity = {.max_send_wr = send_queue_depth}});
      id.accept();
      clients_.emplace(qp.number(), Client{id, qp});
    } catch (const vs::Error& error) {
      std::cerr << "key-value: turned a client away: " << error.what() << '\n';
    }
  }

  /// The first step of draining. In the error state the QP flushes its sends, and takes no more receives.
  void dismiss(std::uint32_t qp_num) {
    Client& client = clients_.at(qp_num);
    if (std::exchange(client.dismissed, true)) return;
    client.waiting.clear();
    client.qp.modify({.state = vs::QpState::error});
  }

  /// The second step: the device says that the QP has completed the last receive that it took.
  void on_device_event(const vs::AsyncEvent& event) {
    if (event.type() == vs::EventType::device_fatal) throw vs::Error(ENODEV, "the device has failed");
    const vs::QueuePair qp = event.qp();
    if (!qp || event.type() != vs::EventType::qp_last_request_reached) return;
    dismiss(qp.number());
    clients_.at(qp.number()).takes_receives = false;
  }

  /// The last step, once the CQs have been found empty after that event.
  void forget_drained_clients() {
    const std::size_t forgotten = std::erase_if(clients_, [](const auto& entry) {
      return !entry.second.takes_receives && entry.second.sending == 0;
    });
    for (std::size_t line = 0; line < forgotten; ++line) {
      std::cout << "drained a client: " << clients_.size() << " remain, and hold "
                << pool_.count() - pool_.available() - posted_ << " buffers" << '\n';
    }
  }

  /// Returns whether the CQs may hold more.
  bool take_completions() {
    bool busy = false;
    // A failed completion has only its id, its status and its QP's number.
    for (const vs::Completion& completion : sent_.poll()) {
      busy = true;
      pool_.reclaim(completion.id());
      Client& client = clients_.at(completion.qp_num());
      --client.sending;
      completion.ok() ? send_answers(client) : dismiss(completion.qp_num());
    }
    for (const vs::Completion& completion : received_.poll()) {
      busy = true;
      --posted_;
      serve(completion, pool_.reclaim(completion.id()));
    }
    while (posted_ < receives) {
      const vs::OwnedSlice buffer = pool_.take();
      srq_.post_recv(buffer, buffer.lend());
      ++posted_;
    }
    return busy;
  }

  void serve(const vs::Completion& completion, const vs::OwnedSlice& buffer) {
    Client& client = clients_.at(completion.qp_num());
    if (client.dismissed || !completion.ok() || client.sending + client.waiting.size() == most_unread)
      return dismiss(completion.qp_num());
    // The answer takes the place of the request.
    client.waiting.push_back(store(buffer, table_.answer(text_of(buffer.slice(0, completion.byte_len())))));
    send_answers(client);
  }

  void send_answers(Client& client) {
    for (; !client.waiting.empty(); client.waiting.pop_front()) {
      const std::uint64_t id = client.waiting.front().lend();
      if (!client.qp.try_post_send(client.waiting.front(), {.id = id})) {
        pool_.reclaim(id);
        return;
      }
      ++client.sending;
    }
  }

  const vs::CmChannel connections_ = vs::CmChannel::create();
  const vs::CmId listener_ = connections_.create_id();
  vs::Context context_;
  vs::BufferPool pool_;  // before the queues, which must go first
  vs::CompletionChannel wakeups_;
  vs::CompletionQueue received_;
  vs::CompletionQueue sent_;
  vs::SharedReceiveQueue srq_;
  std::unordered_map<std::uint32_t, Client> clients_;  ///< by the numbers of their QPs
  Table table_;
  std::uint32_t posted_ = 0;
};

void run_client(const vs::SocketAddress& address) {
  vs::BufferPool pool;  // before the connection, which must go first
  const vs::Connection server = vs::Connection::prepare(address, {}, 30s);
  pool = vs::BufferPool(server.pd(), 2, longest_message);
  server.establish({}, 30s);
  const vs::OwnedSlice request = pool.take();
  const vs::OwnedSlice answer = pool.take();
  for (std::string line; std::getline(std::cin, line);) {
    if (line.size() > longest_message) throw vs::Error(EMSGSIZE, "a request may have at most 1024 bytes");
    server.qp().post_recv(answer);
    // Some cards take a slice of no bytes for one of 2 GiB.
    server.qp().post_send(line.empty() ? vs::Slices() : vs::Slices(store(request, line)));
    server.wait_send(30s);
    std::cout << text_of(answer.slice(0, server.wait_recv(30s).byte_len())) << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::cout << std::unitbuf;
  const std::string role = argc == 3 || argc == 4 ? argv[1] : "";
  if (role != "server" && role != "client") {
    std::cerr << usage;
    return 2;
  }
  const auto address = vs::SocketAddress::resolve(argv[2], argc == 4 ? argv[3] : "7471");
  if (role == "server") Server(address).run();
  run_client(address);
} catch (const std::exception& error) {
  std::cerr << "key-value: " << error.what() << '\n';
  return 1;
}
