// Returns each message to its sender, for any number of clients in one thread, as echo_server.py does.

#include <asio/co_spawn.hpp>
#include <asio/detached.hpp>
#include <asio/io_context.hpp>
#include <asio/use_awaitable.hpp>
#include <iostream>
#include <verbsmith/asio.hpp>

namespace vs = verbsmith;
using asio::use_awaitable;

namespace {

asio::awaitable<void> echo(vs::aio::Peer peer) {
  try {
    for (;;) {
      const vs::Message message = co_await peer.async_recv(use_awaitable);
      co_await peer.async_send(message, use_awaitable);
    }
  } catch (const std::system_error& error) {
    if (error.code() != asio::error::eof) std::cerr << error.what() << ": " << peer->failure() << '\n';
  }
  co_await peer.async_close(use_awaitable);
}

asio::awaitable<void> serve(vs::aio::Server server) {
  std::cout << "listening on port " << server->port() << '\n' << std::flush;
  for (;;) {
    vs::aio::Peer peer = co_await server.async_accept(use_awaitable);
    asio::co_spawn(server.get_executor(), echo(std::move(peer)), asio::detached);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: asio-echo HOST PORT\n";
    return 2;
  }
  asio::io_context loop;
  const std::uint16_t port = vs::SocketAddress::resolve(argv[1], argv[2]).port();
  const vs::aio::Server server(loop.get_executor(), vs::listen(argv[1], port));
  asio::co_spawn(loop, serve(server), [](const std::exception_ptr& error) { std::rethrow_exception(error); });
  loop.run();
} catch (const std::exception& error) {
  std::cerr << "asio-echo: " << error.what() << '\n';
  return 1;
}
