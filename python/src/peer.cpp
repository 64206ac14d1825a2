// verbsmith._core and verbsmith._remote: what connect() and listen() stand on, blocking or under asyncio.
#include <netdb.h>

#include "framework/function.hpp"
#include "framework/threads.hpp"
#include "peer_arguments.hpp"
#include "queue_pair.hpp"
#include "region.hpp"
#include "support/fork.hpp"
#include "verbsmith/cm/server.hpp"

namespace verbsmith::python {
namespace {

using Text = std::optional<std::string>;

[[noreturn]] void raise_error(const nb::object& error) {
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

nb::object builtin_error_of(const Error& error) {
  const nb::object message = decode(error.what());
  if (error.code().category() == status_category()) return nb::handle(PyExc_OSError)(ECONNABORTED, message);
  const int code = error.code().value();
  // OSError shows the errno in its own way.
  const nb::object text = message.attr("removesuffix")(decode(" (" + error.code().message() + ")"));
  switch (code) {
    case EINVAL:
    case ERANGE: return nb::handle(PyExc_ValueError)(text);
    case EPIPE: return nb::module_::import_("verbsmith").attr("PeerClosedError")(code, text);
    case EPROTO: return nb::handle(PyExc_ConnectionError)(code, text);
    case ENXIO: return nb::module_::import_("socket").attr("gaierror")(EAI_NONAME, text);
    case EMFILE:
      return nb::handle(PyExc_OSError)(code, text + nb::str(": too many open files, so raise `ulimit -n`"));
    default: return nb::handle(PyExc_OSError)(code, text);  // which picks the subclass for the errno
  }
}

/// Returns `call()`, which fails as sockets do, not as pyverbs does.
template <typename Call>
auto builtin_errors(Call call) {
  try {
    return call();
  } catch (const Error& error) {
    raise_error(builtin_error_of(error));
  } catch (const std::invalid_argument& error) {
    raise(PyExc_ValueError, error.what());
  }
}

/// Each call works on a copy, so that closing can let go of the descriptors while others wait.
Peer live(const Peer& peer) {
  if (!peer) throw Error(ECONNABORTED, "the connection was closed on this side");
  return peer;
}

Server live(const Server& server) {
  if (!server) throw Error(EBADF, "the server is closed");
  return server;
}

/// How long the next message may be, by those that came before. A `bytes` can be made only under the GIL, so
/// for a long message to arrive in one, that has to be made in advance.
class Forecast {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  void note(std::size_t size) noexcept {
    if (size >= shortest && size <= longest && size >= size_ / 2) {
      size_ = std::max(size_, size);
      misses_ = 0;
    } else if (++misses_ > most_misses) {
      size_ = 0;
    }
  }

 private:
  static constexpr std::size_t shortest = std::size_t{32} << 10;
  /// What a connection that waits may hold of the address space.
  static constexpr std::size_t longest = std::size_t{64} << 20;
  /// Long messages often take turns with short ones that describe them.
  static constexpr unsigned most_misses = 3;

  std::size_t size_ = 0;
  unsigned misses_ = 0;
};

struct PeerLink : Peer {
  std::shared_ptr<Forecast> forecast = std::make_shared<Forecast>();
};

std::span<std::byte> contents_of(nb::handle bytes) {
  return {reinterpret_cast<std::byte*>(PyBytes_AS_STRING(bytes.ptr())),
          static_cast<std::size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

nb::object blank_bytes(std::size_t size) {
  nb::object bytes = checked(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
  verbsmith::detail::prefer_huge_pages(contents_of(bytes).data(), size);
  return bytes;
}

/// Python would run the handler right after the call, and drop its result.
void run_pending_handlers() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

enum class Result : std::uint8_t { none, bytes, size, number };

struct Pending {
  // Before the operation, which must go first.
  Borrowed arguments;
  nb::object room;

  Operation operation;
  Result result;
  std::shared_ptr<Forecast> forecast;

  /// If it raises, a message stays for the next call.
  nb::object outcome() {
    operation.check();
    switch (result) {
      case Result::none: return nb::none();
      case Result::number: return nb::int_(operation.previous());
      case Result::size: run_pending_handlers(); return nb::int_(operation.take_size());
      case Result::bytes: break;
    }
    nb::object bytes = room && operation.is_placed() ? take_room() : take_bytes();
    if (forecast) forecast->note(contents_of(bytes).size());
    return bytes;
  }

  nb::object take_bytes() {
    const Message& message = operation.peek();
    nb::object bytes = blank_bytes(message.size());
    std::ranges::copy(message, contents_of(bytes).data());
    run_pending_handlers();
    operation.discard();
    return bytes;
  }

  nb::object take_room() {
    run_pending_handlers();
    const auto size = static_cast<Py_ssize_t>(operation.take_size());
    // Shrinking it that far could leave a short message with a page to itself.
    if (size < PyBytes_GET_SIZE(room.ptr()) / 2) {
      return checked(PyBytes_FromStringAndSize(PyBytes_AS_STRING(room.ptr()), size));
    }
    PyObject* bytes = room.release().ptr();
    _PyBytes_Resize(&bytes, size);
    return checked(bytes);
  }
};

/// Opens `pending` with the operation that `begin(peer, arguments)` starts, and returns it.
template <typename Begin>
nb::handle start(const Peer& peer, Resource& pending, Result result, Begin begin) {
  builtin_errors([&] {
    Borrowed arguments;
    Operation operation = begin(live(peer), arguments);
    hold(pending, Pending{std::move(arguments), {}, std::move(operation), result, {}});
  });
  return pending.python();
}

template <auto begin, typename... Arguments>
nb::handle start_plain(const Peer& peer, Resource& pending, Result result, const Arguments&... arguments) {
  return start(peer, pending, result,
               [&](const Peer& open, Borrowed&) { return (open.*begin)(arguments...); });
}

nb::handle start_recv(const PeerLink& link, Resource& pending) {
  builtin_errors([&] {
    const Peer peer = live(link);
    nb::object room = link.forecast->size() == 0 ? nb::object() : blank_bytes(link.forecast->size());
    Operation operation =
        room ? peer.start_recv_into(contents_of(room), IfTooLong::allocate) : peer.start_recv();
    hold(pending, Pending{{}, std::move(room), std::move(operation), Result::bytes, link.forecast});
  });
  return pending.python();
}

/// `region` holds the pairs, if nothing follows it but a notice.
template <bool writes>
nb::handle start_many(const Peer& self, Resource& pending, nb::handle region, nb::handle remote,
                      nb::handle local_offsets, nb::handle remote_offsets, nb::handle lengths,
                      nb::handle message) {
  return start(self, pending, Result::none, [&](const Peer& peer, Borrowed& held) {
    const Notice notice = held.notice(message);
    if (local_offsets.is_none() && remote_offsets.is_none() && lengths.is_none()) {
      if (!remote.is_none()) {
        raise(PyExc_TypeError,
              "A region and a remote need local_offsets, remote_offsets and lengths. After pairs, write "
              "notice=");
      }
      return writes ? peer.start_write_many(held.write_pairs(region), notice)
                    : peer.start_read_many(held.read_pairs(region), notice);
    }
    const RemoteSlice slice = to_slice(remote);
    const verbsmith::Column here = held.column(local_offsets, "local_offsets");
    const verbsmith::Column there = held.column(remote_offsets, "remote_offsets");
    const verbsmith::Column sizes = held.column(lengths, "lengths");
    return writes ? peer.start_write_many(held.source(region), slice, here, there, sizes, notice)
                  : peer.start_read_many(held.target(region), slice, here, there, sizes, notice);
  });
}

auto fields_of(const RemoteSlice& remote) { return std::tuple(remote.address, remote.size, remote.rkey); }

auto host_and_port(const SocketAddress& address) { return std::pair(address.host(), address.port()); }

SocketAddress source_at(const Text& host) {
  return host ? SocketAddress::resolve(*host, 0, {.passive = true}) : SocketAddress();
}

/// Returns `call(wait)`, run without the GIL.
template <typename Call>
auto unlocked(Timeout timeout, Call call) {
  return builtin_errors([&] { return blocking({}, timeout, call); });
}

void bind_slices() {
  def("_pack_slice",
      [](nb::handle remote) { return checked(to_python(Bytes(to_slice(remote).to_bytes()))); });
  def("_unpack_slice", [](nb::handle data) {
    return builtin_errors([&] {
      const HostMemory memory = HostMemory::of(data);
      if (memory.bytes.size() != sizeof(RemoteSlice::Bytes)) {
        throw std::invalid_argument("A RemoteSlice has " + std::to_string(sizeof(RemoteSlice::Bytes)) +
                                    " bytes, not " + std::to_string(memory.bytes.size()));
      }
      return fields_of(RemoteSlice::from_bytes(memory.bytes));
    });
  });
  def("_slice_of", [](MemoryRegion& mr) { return fields_of(mr.remote()); });
}

void bind_operations() {
  def("Operation.poll", [](Pending& self) { return builtin_errors([&] { return self.operation.poll(); }); });
  def("Operation.spin", [](Pending& self) { return builtin_errors([&] { return self.operation.spin(); }); });
  def("Operation.done", [](Pending& self) { return self.operation.done(); });
  def("Operation.wait", [](Pending& self, Timeout timeout) {
    if (!self.operation.done()) unlocked(timeout, [&](const Wait& wait) { self.operation.wait(wait); });
    return builtin_errors([&] { return self.outcome(); });
  });

  def("Link.start_connect", [](Peer& self, Resource& pending) {
    return start_plain<&Peer::start_connect>(self, pending, Result::none);
  });
  def("_fork_epoch", [] { return support::fork_epoch(); });
  def("Link.start_close", [](Peer& self, Resource& pending) {
    return start_plain<&Peer::start_close>(self, pending, Result::none);
  });
  def("Link.start_recv", [](PeerLink& self, Resource& pending) { return start_recv(self, pending); });
  def("Link.start_recv_into", [](Peer& self, Resource& pending, nb::handle buffer) {
    return start(self, pending, Result::size,
                 [&](const Peer& peer, Borrowed& held) { return peer.start_recv_into(held.target(buffer)); });
  });
  def("Link.start_read", [](Peer& self, Resource& pending, nb::handle remote) {
    return start_plain<&Peer::start_read>(self, pending, Result::bytes, to_slice(remote));
  });
  def("Link.start_fetch_add", [](Peer& self, Resource& pending, nb::handle remote, std::uint64_t addend) {
    return start_plain<&Peer::start_fetch_add>(self, pending, Result::number, to_slice(remote), addend);
  });
  def("Link.start_compare_swap",
      [](Peer& self, Resource& pending, nb::handle remote, std::uint64_t expected, std::uint64_t desired) {
        return start_plain<&Peer::start_compare_swap>(self, pending, Result::number, to_slice(remote),
                                                      expected, desired);
      });
  def("Link.start_send", [](Peer& self, Resource& pending, nb::handle data) {
    return start(self, pending, Result::none,
                 [&](const Peer& peer, Borrowed& held) { return peer.start_send(held.source(data)); });
  });
  def("Link.start_write", [](Peer& self, Resource& pending, nb::handle data, nb::handle remote) {
    return start(self, pending, Result::none, [&](const Peer& peer, Borrowed& held) {
      const ConstBuffer source = held.source(data);
      return peer.start_write(source, to_slice(remote));
    });
  });
  def("Link.start_read_into", [](Peer& self, Resource& pending, nb::handle buffer, nb::handle remote) {
    return start(self, pending, Result::none, [&](const Peer& peer, Borrowed& held) {
      const MutableBuffer target = held.target(buffer);
      return peer.start_read_into(target, to_slice(remote));
    });
  });
  def("Link.start_write_many", [](Peer& self, Resource& pending, nb::handle region, nb::handle remote,
                                  nb::handle here, nb::handle there, nb::handle lengths, nb::handle notice) {
    return start_many<true>(self, pending, region, remote, here, there, lengths, notice);
  });
  def("Link.start_read_many", [](Peer& self, Resource& pending, nb::handle region, nb::handle remote,
                                 nb::handle here, nb::handle there, nb::handle lengths, nb::handle notice) {
    return start_many<false>(self, pending, region, remote, here, there, lengths, notice);
  });
}

void bind_link() {
  def("look_up", [](std::string host, Text source) {
    return unlocked({}, [&](const Wait&) {
      return SocketAddress::resolve(host, 0, {.family = source_at(source).family()}).host();
    });
  });
  def("connect",
      [](Resource& self, std::string host, std::uint16_t port, Text source, ProtectionDomain* pd,
         std::size_t buffer_size, std::uint64_t max_message_size, Text device,
         std::optional<int> traffic_class, std::optional<int> service_level, std::optional<int> ack_timeout) {
        hold<Peer>(self, PeerLink{unlocked({}, [&](const Wait&) {
                     const PeerOptions options{
                         pd ? *pd : ProtectionDomain(), source_at(source), buffer_size,   max_message_size,
                         device.value_or(""),           traffic_class,     service_level, ack_timeout};
                     return Peer::dial(
                         SocketAddress::resolve(host, port, {.family = options.source.family()}), options);
                   })});
      });
  def("Link.forget", [](Peer& self) { static_cast<void>(std::exchange(self, {})); });
  def("Link.addresses", [](Peer& self) {
    return std::pair(host_and_port(self.local_address()), host_and_port(self.peer_address()));
  });
  def("Link.fileno", [](Peer& self) { return builtin_errors([&] { return live(self).fd(); }); });
  def("Link.progress_fd",
      [](Peer& self) { return builtin_errors([&] { return live(self).progress_fd(); }); });
  def("Link.view_domain", [](Peer& self, Resource& context, Resource& pd) {
    const Peer peer = builtin_errors([&] { return live(self); });
    hold(context, peer.pd().context());
    hold(pd, peer.pd());
  });
  def("Link.view_queues", [](Peer& self, Resource& qp, Resource& send_cq, Resource& recv_cq) {
    const Peer peer = builtin_errors([&] { return live(self); });
    hold<QueuePair>(qp, Pair{peer.qp()});
    hold(send_cq, peer.qp().send_cq());
    hold(recv_cq, peer.qp().recv_cq());
  });
  def("Link.expose", [](Peer& self, nb::handle buffer, std::optional<bool> writable) {
    return builtin_errors([&] {
      const HostMemory memory = in_order(HostMemory::of(buffer));
      const Peer peer = live(self);
      if (!writable.value_or(memory.writable))
        return fields_of(peer.expose_read_only(memory.bytes, {memory.owner}));
      if (!memory.writable)
        throw std::invalid_argument("The memory is read-only, so nothing can be put into it");
      return fields_of(peer.expose(memory.bytes, {memory.owner}));
    });
  });
  def("Link.expose_dmabuf",
      [](Peer& self, int descriptor, std::uint64_t offset, std::optional<std::size_t> length, bool writable) {
        const DmaBuf memory{descriptor, offset, length};
        return fields_of(builtin_errors(
            [&] { return writable ? live(self).expose(memory) : live(self).expose_read_only(memory); }));
      });
  def("Link.register_dmabuf", [](Peer& self, Resource& mr, int descriptor, std::uint64_t offset,
                                 std::optional<std::size_t> length, bool writable) {
    const DmaBuf memory{descriptor, offset, length};
    open_unmapped(mr, builtin_errors([&] {
                    return writable ? live(self).register_memory(memory)
                                    : live(self).register_read_only(memory);
                  }));
  });
  def("Link.add_region", [](Peer& self, MemoryRegion& mr, Access access) {
    if (self) builtin_errors([&] { live(self).add_region(mr, access); });
  });
  def("Link.withdraw", [](Peer& self, nb::handle remote) {
    const RemoteSlice slice = to_slice(remote);
    if (self) builtin_errors([&] { live(self).withdraw(slice); });
  });
}

void bind_listener() {
  def("listen",
      [](Resource& self, std::string host, std::uint16_t port, int backlog, ProtectionDomain* pd,
         std::size_t buffer_size, std::uint64_t max_message_size, Text device,
         std::optional<int> traffic_class, std::optional<int> service_level, std::optional<int> ack_timeout) {
        const PeerOptions options{pd ? *pd : ProtectionDomain(),
                                  {},
                                  buffer_size,
                                  max_message_size,
                                  std::move(device).value_or(""),
                                  traffic_class,
                                  service_level,
                                  ack_timeout};
        return host_and_port(
            hold(self, unlocked({}, [&](const Wait&) { return listen(host, port, options, backlog); }))
                .address());
      });
  def("Listener.share", [](Server& self, Resource& copy) {
    hold(copy, builtin_errors([&] { return live(self); }));
    return nb::handle(copy.python());
  });
  def("Listener.stop", [](Server& self) { std::exchange(self, {}).close(); });
  def("Listener.fileno", [](Server& self) { return builtin_errors([&] { return live(self).fd(); }); });
  def("Listener.accept", [](Server& self, Resource& link, Timeout timeout) {
    const Server server = builtin_errors([&] { return live(self); });
    hold<Peer>(link, PeerLink{unlocked(timeout, [&](const Wait& wait) { return server.accept(wait); })});
  });
}

const Binder peer_binder([] {
  bind_slices();
  bind_operations();
  bind_link();
  bind_listener();
});

}  // namespace
}  // namespace verbsmith::python
