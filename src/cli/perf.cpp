// `verbsmith perf`
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <nlohmann/json.hpp>

#include "check/interfaces.hpp"
#include "cli/commands.hpp"
#include "cli/measure.hpp"
#include "cli/seconds.hpp"
#include "cli/terminal.hpp"
#include "support/format.hpp"
#include "support/printable.hpp"
#include "verbsmith/device.hpp"

namespace verbsmith::cli {
namespace {

const std::map<std::string, Transfer> transfers{
    {"send", Transfer::send}, {"write", Transfer::write}, {"read", Transfer::read}};

struct PerfOptions {
  std::string host;
  ConnectionOptions connection;
  std::uint16_t port = 7471;
  std::vector<std::string> operations{"send", "write", "read"};
  std::vector<std::uint32_t> sizes{8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20};
  double seconds = 0.1;
  bool listen = false;
  bool json = false;
};

/// The first address of this host that belongs to the device, or to any device; of an active port if
/// possible.
SocketAddress address_of(const std::string& device) {
  if (!device.empty()) std::ignore = Device::find(device);
  for (const bool active : {true, false}) {
    const SocketAddress address = check::local_address({.device = device, .active = active});
    if (address) return address;
  }
  throw Error(EADDRNOTAVAIL, support::format("no IP address of this host leads to {}",
                                             device.empty() ? "an RDMA device" : device));
}

[[noreturn]] void serve(const Listener& listener) {
  for (;;) {
    try {
      serve_client(listener);
    } catch (const Error& error) {
      if (listener.id().has_ended()) throw;
      complain(error.what());
    }
  }
}

[[noreturn]] void run_server(const PerfOptions& options) {
  const std::string& device = options.connection.device;
  const std::string host = options.host.empty() && !device.empty() ? address_of(device).host() : options.host;
  const auto listener = Listener::bind(host, options.port, measuring_options(options.connection));
  print(support::format("listening at {}\n", support::printable(to_string(listener.address()))));
  serve(listener);
}

void run_client(const PerfOptions& options, const SocketAddress& server) {
  Meter meter(server, options.connection, std::ranges::max(options.sizes));
  if (!options.json) {
    print(
        support::format("{} to {}. Latency is one way for send and write, and a round trip for read.\n\n"
                        "operation      bytes samples median us   99% us 99.9% us   max us   GB/s    M/s\n",
                        support::printable(meter.device()), support::printable(server.host())));
  }
  auto results = nlohmann::ordered_json::array();
  for (const std::string& operation : options.operations) {
    for (const std::uint32_t size : options.sizes) {
      const auto found =
          meter.measure(transfers.at(operation), size, std::chrono::duration<double>(options.seconds));
      const double bytes_per_second = found.messages_per_second * size;
      results.push_back({{"operation", operation},
                         {"bytes", size},
                         {"samples", found.samples},
                         {"latency_us",
                          {{"p50", found.median},
                           {"p99", found.percentile_99},
                           {"p99.9", found.percentile_999},
                           {"max", found.slowest}}},
                         {"bytes_per_second", bytes_per_second},
                         {"messages_per_second", found.messages_per_second}});
      if (options.json) continue;
      print(support::format("{:<9} {:>10} {:>7} {:>9.2f} {:>8.2f} {:>8.2f} {:>8.2f} {:>6.3f} {:>6.3f}\n",
                            operation, size, found.samples, found.median, found.percentile_99,
                            found.percentile_999, found.slowest, bytes_per_second / 1e9,
                            found.messages_per_second / 1e6));
    }
  }
  if (!options.json) return;
  const ibv_qp_attr used = meter.qp().query(IBV_QP_AV | IBV_QP_TIMEOUT).attributes;
  const nlohmann::ordered_json report{{"device", meter.device()},
                                      {"server", server.host()},
                                      {"traffic_class", used.ah_attr.grh.traffic_class},
                                      {"service_level", used.ah_attr.sl},
                                      {"ack_timeout", used.timeout},
                                      {"results", results}};
  print(report.dump(2, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) + '\n');
}

/// A server in a child process, which is forked before this one touches a device.
class LocalServer {
 public:
  explicit LocalServer(const ConnectionOptions& options) {
    std::array<int, 2> pipe{};
    process_ = ::pipe(pipe.data()) == 0 ? ::fork() : -1;
    if (process_ < 0) throw Error(errno, "cannot start the server");
    if (process_ == 0) run(options, pipe[1]);
    ::close(pipe[1]);
    const bool started = ::read(pipe[0], &address_, sizeof address_) == sizeof address_;
    ::close(pipe[0]);
    if (started) return;
    // It has said why.
    ::waitpid(process_, nullptr, 0);
    throw CLI::RuntimeError(EXIT_FAILURE);
  }
  LocalServer(const LocalServer&) = delete;
  LocalServer& operator=(const LocalServer&) = delete;
  ~LocalServer() {
    ::kill(process_, SIGKILL);
    ::waitpid(process_, nullptr, 0);
  }

  [[nodiscard]] const SocketAddress& address() const { return address_; }

 private:
  [[noreturn]] static void run(const ConnectionOptions& options, int pipe) noexcept {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      const auto listener = Listener::bind(address_of(options.device), measuring_options(options));
      const SocketAddress address = listener.address();
      if (::write(pipe, &address, sizeof address) > 0) serve(listener);
    } catch (const std::exception& error) {
      complain(error.what());
    }
    ::_exit(EXIT_FAILURE);
  }

  pid_t process_ = 0;
  SocketAddress address_;
};

void run_perf(const PerfOptions& options) {
  if (options.listen) run_server(options);
  if (!options.host.empty()) return run_client(options, SocketAddress::resolve(options.host, options.port));
  const LocalServer server(options.connection);
  run_client(options, server.address());
}

}  // namespace

void add_perf_command(CLI::App& app) {
  const auto options = std::make_shared<PerfOptions>();
  CLI::App* command = app.add_subcommand("perf", "Measure latency and bandwidth by message size");
  command->footer(
      "Examples:\n"
      "  verbsmith perf                        between two processes of this host\n"
      "  verbsmith perf --listen               a server, until it is interrupted\n"
      "  verbsmith perf HOST --sizes 8,1M      a client of the server on HOST");
  command->add_option("HOST", options->host, "The server; with --listen, the address to listen at");
  command->add_flag("--listen", options->listen, "Serve clients, one after another");
  command->add_option("--port", options->port, "The server's port")->type_name("PORT")->capture_default_str();
  command
      ->add_option("--device", options->connection.device, "Use this device; by default the address decides")
      ->type_name("DEVICE");
  const auto add_number = [&](const char* name, std::optional<int>& value, int most, const char* help) {
    command->add_option_function<int>(
               name, [&value](int given) { value = given; }, help)
        ->type_name(support::format("0-{}", most))
        ->check(CLI::Range(0, most).description(""));
  };
  add_number("--traffic-class", options->connection.traffic_class, 255,
             "Of this side's packets; on RoCE the DSCP times 4");
  add_number("--service-level", options->connection.service_level, 15,
             "Of this side's packets; on RoCE the VLAN priority");
  add_number("--ack-timeout", options->connection.ack_timeout, 31,
             "Resend after 4.096 us times 2 to this power");
  command->add_option("--operations", options->operations, "What to measure")
      ->type_name("LIST")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"send", "write", "read"}))
      ->default_str("send,write,read");
  command->add_option("--sizes", options->sizes, "Message sizes in bytes, or with K, M or G")
      ->type_name("LIST")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1U, largest_message).description(""))
      ->transform(CLI::AsSizeValue(false).description(""))
      ->default_str("8,64,512,4K,32K,256K,1M");
  add_seconds_option(*command, "--seconds", options->seconds, "The time for each latency and each bandwidth");
  command->add_flag("--json", options->json, "Write JSON instead of a table");
  command->callback([options] { run_perf(*options); });
}

}  // namespace verbsmith::cli
