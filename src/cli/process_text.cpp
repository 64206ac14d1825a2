#include "cli/process_text.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "cli/terminal.hpp"
#include "support/format.hpp"
#include "support/printable.hpp"

namespace verbsmith::cli {
namespace {

using cluster::Process;
using cluster::Traffic;

/// A row for each of a process's resources, in the manner of `rdma resource show`.
class ProcessText {
 public:
  /// `before` is null for totals.
  ProcessText(const Process& process, const Process* before) : process_(process), before_(before) {}

  std::string text() && {
    text_ = support::format("  {} {}{}\n", styled(Style::bold, support::format("process {}", process_.pid)),
                            support::printable(process_.command), remark());
    add_rows(process_.rules,
             [](const auto& rule) { return support::format("rule {}  hits {}", rule.rule, rule.hits); });
    add_rows(process_.listeners, [](const auto& listener) {
      return support::format("listener {} port {}  {}", listener.address, listener.port, listener.port_space);
    });
    for (const cluster::PortStatus& port : process_.ports) add_port(port);
    add_rows(process_.qps, [&](const auto& qp) { return qp_row(qp); });
    add_rows(process_.cqs, [](const auto& cq) {
      return support::format("cq {}  entries {}/{}{}{}", cq.handle, cq.entries, cq.capacity,
                             cq.is_armed ? "  armed" : "", cq.has_overrun ? "  overrun" : "");
    });
    add_rows(process_.srqs, [](const auto& srq) {
      return support::format("srq {}  receives {}/{}{}", srq.handle, srq.entries, srq.capacity,
                             srq.number != 0 ? support::format("  number {:#x}", srq.number) : "");
    });
    add_rows(process_.regions, [](const auto& region) {
      return support::format("mr {:#x}  {} at {:#x}  {}", region.key, size_text(region.length), region.iova,
                             to_string(region.access));
    });
    return std::move(text_);
  }

 private:
  static constexpr std::size_t most_rows = 32;

  static std::string size_text(double bytes) {
    constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
    std::size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < units.size(); ++unit) bytes /= 1024;
    return support::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, units[unit]);
  }

  [[nodiscard]] std::string remark() const {
    if (process_.answer == cluster::Answer::unreadable)
      return "runs another version of Verbsmith, or sends garbage";
    if (process_.answer == cluster::Answer::none) return "does not answer";
    std::string user = support::format("  user {}", process_.user);
    if (process_.answer == cluster::Answer::current) return user;
    const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
    return support::format("{}  does not answer; {} {:.0f} s ago", user,
                           process_.is_complete ? "as of" : "a part, from",
                           (now - std::chrono::duration<double>(process_.time)).count());
  }

  /// A row may go on in further lines, each after a tab.
  void add_row(std::string_view row) {
    const char* indent = "    ";
    for (std::size_t start = 0; start <= row.size(); indent = "      ") {
      const std::size_t end = std::min(row.find('\t', start), row.size());
      text_ += indent + support::printable(row.substr(start, end - start)) + '\n';
      start = end + 1;
    }
  }

  void add_rows(const auto& items, auto row_of) {
    for (std::size_t index = 0; index < std::min(items.size(), most_rows); ++index)
      add_row(row_of(items[index]));
    if (items.size() > most_rows)
      add_row(support::format("and {} more, which --json shows", items.size() - most_rows));
  }

  [[nodiscard]] std::string traffic_text(const Traffic& now, const Traffic* earlier) const {
    const double seconds = before_ == nullptr ? 1
                                              : std::chrono::duration<double>(process_.time).count() -
                                                    std::chrono::duration<double>(before_->time).count();
    const auto amount = [&](std::uint64_t Traffic::* counter) {
      // A QP that was reset has begun again at 0.
      const std::uint64_t start =
          earlier != nullptr && earlier->*counter <= now.*counter ? earlier->*counter : 0;
      return seconds > 0 ? static_cast<double>(now.*counter - start) / seconds : 0;
    };
    const char* per = before_ == nullptr ? "" : "/s";
    std::string text = support::format(
        "sent {:.0f} packets{}, {}{}  received {:.0f} packets{}, {}{}", amount(&Traffic::sent_packets), per,
        size_text(amount(&Traffic::sent_bytes)), per, amount(&Traffic::received_packets), per,
        size_text(amount(&Traffic::received_bytes)), per);
    for (const auto& [counter, name] : {std::pair{&Traffic::rnr_naks_sent, "RNR NAKs sent"},
                                        {&Traffic::rnr_naks_received, "RNR NAKs received"},
                                        {&Traffic::sequence_naks_sent, "sequence NAKs sent"},
                                        {&Traffic::sequence_naks_received, "sequence NAKs received"},
                                        {&Traffic::duplicate_requests, "duplicate requests"},
                                        {&Traffic::ack_timeouts, "ACK timeouts"},
                                        {&Traffic::requester_errors, "requester errors"},
                                        {&Traffic::responder_errors, "responder errors"}}) {
      if (amount(counter) != 0) text += support::format("\t{} {:.0f}{}", name, amount(counter), per);
    }
    return text;
  }

  /// What the same item had counted before, or null.
  template <typename Item>
  const Traffic* earlier(std::vector<Item> Process::* items, auto is_same) const {
    if (before_ == nullptr) return nullptr;
    const auto found = std::ranges::find_if(before_->*items, is_same);
    return found == (before_->*items).end() ? nullptr : &found->traffic;
  }

  void add_port(const cluster::PortStatus& port) {
    const auto is_same = [&](const auto& other) {
      return other.device == port.device && other.port == port.port;
    };
    add_row(support::format("port {}/{} {}{}\t{}", port.device, port.port, to_string(port.state),
                            port.lid != 0 ? support::format("  lid {}", port.lid) : "",
                            traffic_text(port.traffic, earlier(&Process::ports, is_same))));
  }

  [[nodiscard]] std::string qp_row(const cluster::QpStatus& qp) const {
    std::string row = support::format("qp {:#x} {} {}  {}/{}", qp.number, to_string(qp.type),
                                      to_string(qp.state), qp.device, qp.port);
    if (qp.peer_number != 0) {
      row += support::format("  peer {:#x} at {}", qp.peer_number,
                             qp.peer_lid != 0 ? support::format("lid {}", qp.peer_lid) : qp.peer_address);
    }
    if (qp.failure || qp.event)
      row += "\tlast error " + (qp.failure ? to_string(*qp.failure) : to_string(*qp.event));
    row += support::format("\tsends {}/{}, {} outstanding, cq {}  ", qp.send_slots_in_use, qp.send_capacity,
                           qp.sends_outstanding, qp.send_cq);
    row += qp.srq != 0 ? support::format("srq {}, cq {}", qp.srq, qp.receive_cq)
                       : support::format("receives {}/{}, cq {}", qp.receives_posted, qp.receive_capacity,
                                         qp.receive_cq);
    const auto is_same = [&](const auto& other) { return other.number == qp.number; };
    return row + '\t' + traffic_text(qp.traffic, earlier(&Process::qps, is_same));
  }

  const Process& process_;
  const Process* before_;
  std::string text_;
};

std::string host_heading(const Process& process) {
  if (process.ports.empty()) return "unknown host";
  std::string heading =
      process.addresses.empty() ? support::format("host {} (only loopback)", process.host) : "host";
  for (const std::string& address : process.addresses) heading += ' ' + address;
  return heading;
}

}  // namespace

std::string to_text(const std::vector<Process>& processes, const std::vector<Process>* before) {
  if (processes.empty()) return "No process is on this fabric. For another, give --fabric or --fabric-dir.\n";
  std::string text;
  std::string heading;
  std::set<std::pair<std::string, std::string>> partitions;
  for (const Process& process : processes) {
    if (std::exchange(heading, host_heading(process)) != heading) text += styled(Style::bold, heading) + '\n';
    const Process* earlier = nullptr;
    for (std::size_t index = 0; before != nullptr && index < before->size(); ++index) {
      const Process& other = (*before)[index];
      if (other.slot == process.slot && other.pid == process.pid) earlier = &other;
    }
    text += ProcessText(process, earlier).text();
    if (process.answer == cluster::Answer::current)
      partitions.insert(process.partitions.begin(), process.partitions.end());
  }
  for (const auto& [one, other] : partitions)
    text += styled(Style::red, support::format("partition between {} and {}", one, other)) + '\n';
  return text;
}

}  // namespace verbsmith::cli
