// verbsmith._core and verbsmith._remote: what connect() and listen() stand on, blocking or under asyncio.
#include <netdb.h>

#include "framework/function.hpp"
#include "framework/threads.hpp"
#include "host_memory.hpp"
#include "queue_pair.hpp"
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

/// Only bytes travel, so the other side would take these for the transposed array.
HostMemory in_order(HostMemory memory) {
  if (memory.transposed) {
    throw std::invalid_argument(
        "The array is in Fortran order, so its elements would be mixed up: "
        "use a copy in C order, or its transpose on both sides");
  }
  return memory;
}

/// An argument's memory, and what keeps it in place.
struct Local {
  HostMemory host;
  MemoryRegion region;

  static Local of(nb::handle source) {
    if (!PyObject_TypeCheck(source.ptr(), resource_type)) return {in_order(HostMemory::of(source))};
    const MemoryRegion region = Argument<MemoryRegion&>(source.ptr(), {"", "The memory", "an MR"}).get();
    return {region.bytes().empty() ? HostMemory() : HostMemory::of(source), region};
  }

  [[nodiscard]] ConstBuffer source() const { return region ? ConstBuffer(region) : host.bytes; }

  [[nodiscard]] MutableBuffer target() const {
    if (!host.writable) throw std::invalid_argument("The memory is read-only, so nothing can be put into it");
    return region ? MutableBuffer(region) : host.bytes;
  }
};

enum class Result : std::uint8_t { none, bytes, number };

struct Pending {
  Local memory;  // before the operation, which must go first
  Operation operation;
  Result result;

  nb::object outcome() {
    if (result == Result::number) return nb::int_(operation.previous());
    if (result == Result::bytes) return take_bytes();
    operation.check();
    return nb::none();
  }

  /// If it raises, the message stays for the next call.
  nb::object take_bytes() {
    const Message& message = operation.peek();
    nb::object bytes = checked(PyBytes_FromStringAndSize(nullptr, std::ssize(message)));
    auto* const target = reinterpret_cast<std::byte*>(PyBytes_AS_STRING(bytes.ptr()));
    verbsmith::detail::prefer_huge_pages(target, message.size());
    std::ranges::copy(message, target);
    // Python would run the handler right after this call, and drop the result.
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    operation.discard();
    return bytes;
  }
};

/// Opens `pending` with the operation that `begin(peer, memory)` starts, and returns it.
template <typename Begin>
nb::handle start(const Peer& peer, Resource& pending, Result result, nb::handle memory, Begin begin) {
  builtin_errors([&] {
    Local local = memory.is_valid() ? Local::of(memory) : Local();
    Operation operation = begin(live(peer), local);
    hold(pending, Pending{std::move(local), std::move(operation), result});
  });
  return pending.python();
}

template <auto begin, typename... Arguments>
nb::handle start_plain(const Peer& peer, Resource& pending, Result result, const Arguments&... arguments) {
  return start(peer, pending, result, {},
               [&](const Peer& open, const Local&) { return (open.*begin)(arguments...); });
}

RemoteSlice to_slice(nb::handle remote) {
  static const nb::handle type = nb::object(nb::module_::import_("verbsmith").attr("RemoteSlice")).release();
  if (!nb::isinstance(remote, type)) {
    raise(PyExc_TypeError,
          std::string("remote must be a RemoteSlice, not ") + Py_TYPE(remote.ptr())->tp_name);
  }
  return {nb::cast<std::uint64_t>(remote.attr("address")), nb::cast<std::uint64_t>(remote.attr("size")),
          nb::cast<std::uint32_t>(remote.attr("rkey"))};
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
  def("Link.start_recv", [](Peer& self, Resource& pending) {
    return start_plain<&Peer::start_recv>(self, pending, Result::bytes);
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
    return start(self, pending, Result::none, data,
                 [](const Peer& peer, const Local& local) { return peer.start_send(local.source()); });
  });
  def("Link.start_write", [](Peer& self, Resource& pending, nb::handle data, nb::handle remote) {
    return start(self, pending, Result::none, data, [&](const Peer& peer, const Local& local) {
      return peer.start_write(local.source(), to_slice(remote));
    });
  });
  def("Link.start_read_into", [](Peer& self, Resource& pending, nb::handle buffer, nb::handle remote) {
    return start(self, pending, Result::none, buffer, [&](const Peer& peer, const Local& local) {
      return peer.start_read_into(local.target(), to_slice(remote));
    });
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
        hold(self, unlocked({}, [&](const Wait&) {
               const PeerOptions options{
                   pd ? *pd : ProtectionDomain(), source_at(source), buffer_size,   max_message_size,
                   device.value_or(""),           traffic_class,     service_level, ack_timeout};
               return Peer::dial(SocketAddress::resolve(host, port, {.family = options.source.family()}),
                                 options);
             }));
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
      return fields_of(writable.value_or(memory.writable)
                           ? peer.expose(Local{memory}.target(), {memory.owner})
                           : peer.expose_read_only(memory.bytes, {memory.owner}));
    });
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
                                  device.value_or(""),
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
    hold(link, unlocked(timeout, [&](const Wait& wait) { return server.accept(wait); }));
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
