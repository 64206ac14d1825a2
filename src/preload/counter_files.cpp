#include "preload/counter_files.hpp"

#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <system_error>

#include "soft/counters.hpp"
#include "soft/soft.hpp"

namespace verbsmith::preload {
namespace {

using soft::Counters;

struct CounterFile {
  const char* name;
  std::uint64_t Counters::* member;
  unsigned unit = 1;
};

constexpr unsigned word = 4;  // InfiniBand counts data in these

constexpr std::array<CounterFile, 4> standard_counters{{
    {"port_rcv_data", &Counters::received_bytes, word},
    {"port_rcv_packets", &Counters::received_packets},
    {"port_xmit_data", &Counters::sent_bytes, word},
    {"port_xmit_packets", &Counters::sent_packets},
}};

// Each driver names its own. These are mlx5's names, which monitors know best.
constexpr std::array<CounterFile, 8> hardware_counters{{
    {"duplicate_request", &Counters::duplicate_requests},
    {"local_ack_timeout_err", &Counters::ack_timeouts},
    {"out_of_buffer", &Counters::rnr_naks_sent},
    {"out_of_sequence", &Counters::sequence_naks_sent},
    {"packet_seq_err", &Counters::sequence_naks_received},
    {"req_cqe_error", &Counters::requester_errors},
    {"resp_cqe_error", &Counters::responder_errors},
    {"rnr_nak_retry_err", &Counters::rnr_naks_received},
}};

Counters read_counters(const std::string& device, unsigned port) {
  Counters counters;
  if (const int error = soft::read_port_counters(device, port, counters); error != 0)
    throw std::system_error(error, std::generic_category());
  return counters;
}

Node counter_folder(const char* name, std::span<const CounterFile> files, const std::string& device,
                    unsigned port) {
  const auto children = [=] {
    // A reading asks every process of the host. So it waits until a file is read, and serves the whole
    // listing.
    const auto reading = std::make_shared<std::optional<Counters>>();
    std::vector<Node> nodes;
    for (const CounterFile& file : files) {
      nodes.push_back({file.name, S_IFREG, [=] {
                         if (!*reading) *reading = read_counters(device, port);
                         return std::to_string((**reading).*file.member / file.unit) + '\n';
                       }});
    }
    return nodes;
  };
  return {name, S_IFDIR, nullptr, children};
}

}  // namespace

std::vector<Node> counter_folders(const std::string& device, unsigned port) {
  return {counter_folder("counters", standard_counters, device, port),
          counter_folder("hw_counters", hardware_counters, device, port)};
}

}  // namespace verbsmith::preload
