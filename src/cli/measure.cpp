// The server has one buffer and no plan: it returns each message that carries immediate data, in the way
// that it came, and only takes in the others.
//
// iWARP has no immediate data, and ends a connection whose send finds no receive. There the client writes a
// plan behind the server's buffer, which says how to answer its sends.
#include "cli/measure.hpp"

#include <endian.h>

#include <algorithm>
#include <concepts>
#include <cstring>
#include <thread>

#include "support/format.hpp"
#include "support/printable.hpp"
#include "verbsmith/device.hpp"

namespace verbsmith::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view greeting = "verbsmith perf 1";
constexpr std::uint32_t queue_depth = 256;
constexpr std::uint32_t bursts_in_flight = 4;
constexpr std::size_t most_samples = 1 << 22;
constexpr auto patience = 60s;
/// The kernel waits this out when no host has the address.
constexpr auto time_to_resolve = 10s;
constexpr auto silence_before_a_probe = 2s;
/// With 7, Soft-RoCE retries for ever.
constexpr std::uint8_t retry_count = 6;
constexpr Access shared_access = Access::local_write | Access::remote_write | Access::remote_read;

/// Little-endian.
struct Plan {
  std::uint32_t answer;
  std::uint32_t number;
};

bool is_iwarp(const Connection& connection) {
  return connection.context().device().transport() == Transport::iwarp;
}

/// iWARP flushes a QP before it reports the disconnect.
bool marks_the_end(const Connection& connection, const Completion& failed) {
  return !connection.connected() || (failed.native().status == IBV_WC_WR_FLUSH_ERR && is_iwarp(connection));
}

void reap(const Connection& connection, const CompletionQueue& sends) {
  for (const Completion& sent : sends.poll()) {
    if (!sent.ok() && !marks_the_end(connection, sent)) sent.check();
  }
}

/// Polls, as a program that cares for latency does. Empty once the connection has ended.
/// It calls `on_silence` while nothing comes, at intervals that double, so that its requests cannot fill a
/// queue.
std::optional<Completion> poll_next(const Connection& connection, const CompletionQueue& cq,
                                    const std::invocable auto& on_silence) {
  using Clock = std::chrono::steady_clock;
  constexpr unsigned polls_between_checks = 1 << 12;
  std::optional<Clock::time_point> silent_since;
  Clock::duration allowed = silence_before_a_probe;
  for (unsigned polls = 1;; ++polls) {
    if (const auto completion = cq.poll_one()) {
      if (completion->ok()) return completion;
      if (marks_the_end(connection, *completion)) return std::nullopt;
      // The request that failed says more than a receive that was flushed for it.
      if (cq.native() != connection.qp().send_cq().native()) reap(connection, connection.qp().send_cq());
      return completion->check();
    }
    if (polls % polls_between_checks != 0) continue;
    if (!connection.connected()) return std::nullopt;
    const auto now = Clock::now();
    if (!silent_since) silent_since = now;
    if (now - *silent_since > allowed) {
      on_silence();
      allowed *= 2;
    }
    // The two sides may have to share a CPU.
    std::this_thread::yield();
  }
}

/// A host that loses its power or its link sends no disconnect, so only a request that fails can tell.
void probe(const Connection& connection, const RemoteSlice& remote, SendFlags flags) {
  connection.qp().post_write({}, remote, {.flags = flags});
}

void await(const Connection& server, const CompletionQueue& sends) {
  if (!poll_next(server, sends, [] {})) throw Error(ECONNRESET, "the server has left");
}

void await_answer(const Connection& server, const CompletionQueue& receives, const RemoteSlice& remote) {
  // Unsignaled, since the client counts its completions.
  const auto on_silence = [&] { probe(server, remote, SendFlags::none); };
  if (!poll_next(server, receives, on_silence)) throw Error(ECONNRESET, "the server has left");
}

std::optional<Completion> next_from(const Connection& client, const CompletionQueue& receives,
                                    const RemoteSlice& remote) {
  return poll_next(client, receives, [&] {
    reap(client, client.qp().send_cq());
    probe(client, remote, SendFlags::signaled);
  });
}

void echo(const Connection& client, const MemoryRegion& buffer, const RemoteSlice& remote) {
  const QueuePair& qp = client.qp();
  const CompletionQueue sends = qp.send_cq();
  const CompletionQueue receives = qp.recv_cq();
  while (const auto message = next_from(client, receives, remote)) {
    if (message->immediate()) {
      const Slice bytes = buffer.slice(0, message->byte_len());
      if (message->native().opcode == IBV_WC_RECV) {
        qp.post_send(bytes);
      } else {
        qp.post_write(bytes, remote, {.immediate = 0});
      }
    }
    qp.post_recv(buffer.slice());
    // Only after an echo: a stream would outrun the receives of a server that did more.
    if (message->immediate()) reap(client, sends);
  }
}

void follow_plan(const Connection& client, const MemoryRegion& buffer, const RemoteSlice& remote) {
  const QueuePair& qp = client.qp();
  const CompletionQueue sends = qp.send_cq();
  const CompletionQueue receives = qp.recv_cq();
  const Slice messages = buffer.slice(0, remote.size);
  std::uint32_t counted = 0;
  while (const auto message = next_from(client, receives, remote)) {
    qp.post_recv(messages);
    Plan plan{};
    std::memcpy(&plan, &buffer.bytes()[remote.size], sizeof plan);
    const auto answer = static_cast<Answer>(le32toh(plan.answer));
    if (answer == Answer::count && ++counted < le32toh(plan.number)) continue;
    counted = 0;
    if (answer == Answer::write_back) qp.post_write(messages.slice(0, le32toh(plan.number)), remote);
    qp.post_send(messages.slice(0, answer == Answer::echo ? message->byte_len() : 1));
    reap(client, sends);
  }
}

}  // namespace

ConnectionOptions measuring_options(ConnectionOptions options) {
  options.qp.capacity = {.max_send_wr = queue_depth, .max_recv_wr = queue_depth};
  return options;
}

void serve_client(const Listener& listener) {
  const Connection client = listener.next_request();
  const PrivateData request = client.private_data();
  if (request.size() <= greeting.size() + sizeof(RemoteSlice::Bytes) || request.text() != greeting) {
    return client.reject(support::format("this is '{}'", greeting));
  }
  const auto remote = RemoteSlice::from_bytes(request.bytes().subspan(greeting.size() + 1));
  if (remote.size == 0 || remote.size > largest_message) return client.reject("the size is out of range");
  const bool iwarp = is_iwarp(client);
  MemoryRegion buffer;
  try {
    buffer = client.pd().allocate(remote.size + (iwarp ? sizeof(Plan) : 0), shared_access);
  } catch (const Error&) {
    client.reject("the server cannot register that much memory");
    throw;
  }
  for (std::uint32_t slot = 0; slot < queue_depth; ++slot)
    client.qp().post_recv(buffer.slice(0, remote.size));
  client.establish({.private_data = buffer.remote().to_bytes()}, patience);
  (iwarp ? follow_plan : echo)(client, buffer, remote);
}

Meter::Meter(const SocketAddress& server, const ConnectionOptions& options, std::uint32_t largest_size) {
  connection_ = Connection::prepare(server, measuring_options(options), time_to_resolve);
  qp_ = connection_.qp();
  iwarp_ = is_iwarp(connection_);
  outbox_ = connection_.pd().allocate(largest_size + (iwarp_ ? sizeof(Plan) : 0));
  inbox_ = connection_.pd().allocate(largest_size, shared_access);
  for (std::uint32_t slot = 0; slot < (iwarp_ ? bursts_in_flight : 1); ++slot) qp_.post_recv(inbox_.slice());

  const auto place = inbox_.remote().to_bytes();
  std::string request = std::string(greeting) + '\0';
  request.append(reinterpret_cast<const char*>(place.data()), place.size());
  try {
    connection_.establish({.private_data = request, .retry_count = retry_count}, patience);
  } catch (const Rejected& rejected) {
    if (rejected.private_data().text().empty()) throw;
    throw Error(rejected.code(), support::format("{}: {}", rejected.what(),
                                                 support::printable(rejected.private_data().text())));
  }
  remote_ = RemoteSlice::from_bytes(connection_.private_data().bytes());
}

std::string Meter::device() const { return std::string(connection_.context().name()); }

void Meter::post(Transfer transfer, std::uint32_t size, const SendOptions& options) {
  switch (transfer) {
    case Transfer::send: return qp_.post_send(outbox_.slice(0, size), options);
    case Transfer::write: return qp_.post_write(outbox_.slice(0, size), remote_, options);
    case Transfer::read: return qp_.post_read(inbox_.slice(0, size), remote_, {.flags = options.flags});
  }
}

void Meter::complete(Transfer transfer, std::uint32_t size) {
  post(transfer, size, {});
  await(connection_, qp_.send_cq());
}

void Meter::announce(Answer answer, std::uint32_t number) {
  const Plan plan{htole32(static_cast<std::uint32_t>(answer)), htole32(number)};
  std::memcpy(&outbox_.bytes()[inbox_.size()], &plan, sizeof plan);
  qp_.post_write(outbox_.slice(inbox_.size()), remote_.slice(inbox_.size()));
  await(connection_, qp_.send_cq());
}

void Meter::post_for_echo(Transfer transfer, std::uint32_t size) {
  if (!iwarp_) return post(transfer, size, {.immediate = 0});
  if (transfer != Transfer::write) return post(transfer, size, {});
  post(Transfer::write, size, {.flags = SendFlags::none});
  post(Transfer::send, 1, {});
}

std::vector<double> Meter::time_round_trips(Transfer transfer, std::uint32_t size, Clock::duration time) {
  const CompletionQueue sends = qp_.send_cq();
  const CompletionQueue receives = qp_.recv_cq();
  const bool echoed = transfer != Transfer::read;
  if (iwarp_ && echoed) announce(transfer == Transfer::send ? Answer::echo : Answer::write_back, size);
  std::vector<double> samples;
  const auto end = Clock::now() + time;
  Clock::time_point stop;
  do {
    const auto start = Clock::now();
    post_for_echo(transfer, size);
    if (echoed) {
      await_answer(connection_, receives, remote_);
    } else {
      await(connection_, sends);
    }
    stop = Clock::now();
    if (echoed) {
      qp_.post_recv(inbox_.slice());
      await(connection_, sends);
    }
    samples.push_back(std::chrono::duration<double, std::micro>(stop - start).count() / (echoed ? 2 : 1));
  } while (stop < end && samples.size() < most_samples);
  return samples;
}

double Meter::time_stream(Transfer transfer, std::uint32_t size, Clock::duration time) {
  // Only the last request of a burst is signaled. Large messages make short bursts, to end on time.
  const std::uint32_t burst = std::clamp((1U << 20) / size, 1U, queue_depth / 2 / bursts_in_flight);
  const CompletionQueue sends = qp_.send_cq();
  const CompletionQueue receives = qp_.recv_cq();
  const bool counted = iwarp_ && transfer == Transfer::send;
  if (counted) announce(Answer::count, burst);
  const auto await_burst = [&] {
    await(connection_, sends);
    if (!counted) return;
    await_answer(connection_, receives, remote_);
    qp_.post_recv(inbox_.slice());
  };
  const auto start = Clock::now();
  std::uint64_t posted = 0;
  std::uint64_t completed = 0;
  do {
    for (std::uint32_t index = 1; index < burst; ++index) post(transfer, size, {.flags = SendFlags::none});
    post(transfer, size, {});
    for (++posted; posted - completed >= bursts_in_flight; ++completed) await_burst();
  } while (Clock::now() - start < time);
  for (; completed < posted; ++completed) await_burst();
  // An iWARP write completes when TCP has it, and a read only after the writes before it are in place.
  if (iwarp_ && transfer == Transfer::write) complete(Transfer::read, 1);
  return static_cast<double>(posted * burst) / std::chrono::duration<double>(Clock::now() - start).count();
}

Measurement Meter::measure(Transfer transfer, std::uint32_t size, std::chrono::duration<double> time) {
  const auto sent = outbox_.bytes().first(size);
  std::size_t position = ++measurements_;
  for (std::byte& byte : sent) byte = static_cast<std::byte>(position++ % 251);
  if (transfer == Transfer::read) complete(Transfer::write, size);

  const auto span = std::chrono::duration_cast<Clock::duration>(time);
  time_round_trips(transfer, size, span / 10);
  std::vector<double> samples = time_round_trips(transfer, size, span);
  const double rate = time_stream(transfer, size, span);

  if (transfer != Transfer::read) {
    std::memset(inbox_.bytes().data(), 0, size);
    complete(Transfer::read, size);
  }
  if (std::memcmp(inbox_.bytes().data(), sent.data(), size) != 0) {
    throw Error(EIO, support::format("messages of {} bytes did not arrive intact", size));
  }
  std::ranges::sort(samples);
  const auto permille = [&](std::size_t rank) { return samples[samples.size() * rank / 1000]; };
  return {samples.size(), permille(500), permille(990), permille(999), samples.back(), rate};
}

}  // namespace verbsmith::cli
