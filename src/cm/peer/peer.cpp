#include "verbsmith/cm/peer.hpp"

#include "cm/path_options.hpp"
#include "cm/peer/state.hpp"
#include "support/format.hpp"

namespace verbsmith {
namespace {

using detail::Task;
using TaskKind = Task::Kind;

// The device would refuse these too, but by ending the connection.
Task transfer(TaskKind kind, const ConstBuffer& buffer, const RemoteSlice& remote) {
  detail::check_fits(buffer.size(), remote);
  return {.kind = kind, .buffer = buffer, .remote = remote};
}

template <typename Source>
Task many(TaskKind kind, Source source, const std::optional<ConstBuffer>& notice) {
  return {.kind = kind, .rows = std::make_unique<detail::Rows>(std::move(source)), .notice = notice};
}

Task atomic(TaskKind kind, const RemoteSlice& remote, std::uint64_t operand, std::uint64_t desired = 0) {
  detail::check_fits(sizeof operand, remote);
  if (remote.address % sizeof operand != 0) {
    throw Error(EINVAL, support::format("an atomic needs an address that is a multiple of 8, not {:#x}",
                                        remote.address));
  }
  return {.kind = kind, .remote = remote, .operand = operand, .desired = desired};
}

}  // namespace

Peer connect(std::string_view host, std::uint16_t port, const Wait& wait) {
  return connect(host, port, PeerOptions{}, wait);
}

Peer connect(std::string_view host, std::uint16_t port, const PeerOptions& options, const Wait& wait) {
  const Wait limit = wait.started();
  Peer peer = Peer::dial(SocketAddress::resolve(host, port, {.family = options.source.family()}), options);
  peer.start_connect().wait(limit);
  return peer;
}

Peer Peer::dial(const SocketAddress& server, const PeerOptions& options) {
  detail::check_options(options);
  const CmChannel channel = CmChannel::create();
  const CmId id = channel.create_id();
  id.resolve_address(server, detail::PathOptions(options).source_for(server, options.source));
  return Peer(detail::PeerState::create(channel, id, to_string(server), options));
}

detail::PeerState& Peer::state() const {
  if (!state_) throw Error(EBADF, "the handle of the peer is empty");
  return *state_;
}

Operation Peer::start(Task task) const {
  auto shared = std::make_shared<Task>(std::move(task));
  state().start(shared);
  return {state_, std::move(shared)};
}

Operation Peer::start_connect() const { return start({.kind = TaskKind::connect}); }

Operation Peer::start_send(const ConstBuffer& message) const {
  return start({.kind = TaskKind::send, .buffer = message});
}

Operation Peer::start_recv() const { return start({.kind = TaskKind::recv}); }

Operation Peer::start_recv_into(const MutableBuffer& target, IfTooLong if_too_long) const {
  if (target.bytes().size() != target.size()) {
    throw Error(EINVAL, "a region that the CPU cannot reach cannot take a message");
  }
  return start({.kind = TaskKind::recv, .buffer = target, .if_too_long = if_too_long});
}

Operation Peer::start_write_many(const ConstBuffer& source, const RemoteSlice& remote,
                                 const Column& local_offsets, const Column& remote_offsets,
                                 const Column& lengths, const Notice& notice) const {
  return start(many(TaskKind::write,
                    detail::Rows::Table{source, remote, local_offsets, remote_offsets, lengths}, notice));
}

Operation Peer::start_read_many(const MutableBuffer& target, const RemoteSlice& remote,
                                const Column& local_offsets, const Column& remote_offsets,
                                const Column& lengths, const Notice& notice) const {
  return start(many(TaskKind::read,
                    detail::Rows::Table{target, remote, local_offsets, remote_offsets, lengths}, notice));
}

Operation Peer::start_write_many(std::vector<WritePair> pairs, const Notice& notice) const {
  return start(many(TaskKind::write, std::move(pairs), notice));
}

Operation Peer::start_read_many(const std::vector<ReadPair>& pairs, const Notice& notice) const {
  detail::Rows::Pairs rows;
  rows.reserve(pairs.size());
  for (const auto& [buffer, remote] : pairs) rows.push_back({buffer, remote});
  return start(many(TaskKind::read, std::move(rows), notice));
}

Operation Peer::start_write(const ConstBuffer& source, const RemoteSlice& remote) const {
  return start(transfer(TaskKind::write, source, remote));
}

Operation Peer::start_read_into(const MutableBuffer& target, const RemoteSlice& remote) const {
  return start(transfer(TaskKind::read, target, remote));
}

Operation Peer::start_read(const RemoteSlice& remote) const {
  // The size is the peer's word.
  if (const std::uint64_t limit = state().options().max_message_size; remote.size > limit) {
    throw Error(EMSGSIZE, support::format("cannot read {} bytes with a max_message_size of {}: use read_into",
                                          remote.size, limit));
  }
  Message target = detail::message_with_room(remote.size);
  target.resize(remote.size);
  Task task = transfer(TaskKind::read, target, remote);
  task.received = {.message = std::move(target)};
  return start(std::move(task));
}

Operation Peer::start_fetch_add(const RemoteSlice& remote, std::uint64_t addend) const {
  return start(atomic(TaskKind::fetch_add, remote, addend));
}

Operation Peer::start_compare_swap(const RemoteSlice& remote, std::uint64_t expected,
                                   std::uint64_t desired) const {
  return start(atomic(TaskKind::compare_swap, remote, expected, desired));
}

Operation Peer::start_close() const { return start({.kind = TaskKind::close}); }

std::optional<Message> Peer::next_message(const Wait& wait) const {
  try {
    return recv(wait);
  } catch (const Error& error) {
    if (error.code() != std::errc::broken_pipe && error.code() != std::errc::connection_aborted) throw;
    return std::nullopt;
  }
}

void Peer::close(const Wait& wait) const {
  if (state_ && !state_->inherited() && !state_->interrupted()) start_close().wait(wait);
}

RemoteSlice Peer::expose(const MutableBuffer& memory, Parents keep_alive) const {
  return state().expose(memory, true, std::move(keep_alive));
}

RemoteSlice Peer::expose_read_only(const ConstBuffer& memory, Parents keep_alive) const {
  return state().expose(memory, false, std::move(keep_alive));
}

RemoteSlice Peer::expose(const DmaBuf& memory) const { return state().expose(memory, true); }

RemoteSlice Peer::expose_read_only(const DmaBuf& memory) const { return state().expose(memory, false); }

MemoryRegion Peer::register_memory(const MutableBuffer& memory, Parents keep_alive) const {
  return register_plain(memory, Access::local_write, std::move(keep_alive));
}

MemoryRegion Peer::register_read_only(const ConstBuffer& memory, Parents keep_alive) const {
  return register_plain(memory, Access::none, std::move(keep_alive));
}

MemoryRegion Peer::register_plain(const ConstBuffer& memory, Access access, Parents keep_alive) const {
  if (memory.bytes().size() != memory.size()) {
    throw Error(EINVAL, "a region that the CPU cannot reach cannot be registered anew");
  }
  keep_alive.emplace_back(memory.region());
  MemoryRegion region = pd().register_memory(memory.bytes().data(), memory.size(), access,
                                             {.keep_alive = std::move(keep_alive)});
  add_region(region, access);
  return region;
}

MemoryRegion Peer::register_memory(const DmaBuf& memory) const {
  return state().register_dmabuf(memory, true);
}

MemoryRegion Peer::register_read_only(const DmaBuf& memory) const {
  return state().register_dmabuf(memory, false);
}

void Peer::add_region(const MemoryRegion& region, Access access) const {
  state().add_region(region, has(access, Access::local_write));
}

void Peer::withdraw(const RemoteSlice& remote) const { state().withdraw(remote); }

int Peer::progress_fd() const { return state().progress_fd(); }

int Peer::fd() const { return state().watch_fd(); }

std::string Peer::failure() const { return state().failure(); }

const CmId& Peer::id() const { return state().id(); }

}  // namespace verbsmith
