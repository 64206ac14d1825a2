// The version, then each part as a count and its records, then the process's time once more: a writer that
// was stopped half way has left something else there.
#include "soft/wire/status.hpp"

#include <cstring>

#include "soft/wire/management.hpp"

namespace verbsmith::soft {
namespace {

template <typename AnyStatus>
bool for_each_part(AnyStatus& status, auto visit) {
  return visit(status.command) && visit(status.rules) && visit(status.rule_hits) && visit(status.addresses) &&
         visit(status.partitions) && visit(status.ports) && visit(status.listeners) && visit(status.qps) &&
         visit(status.cqs) && visit(status.srqs) && visit(status.regions);
}

template <typename Record>
void append_records(std::string& bytes, const Record* records, std::size_t count = 1) {
  if (count != 0) bytes.append(reinterpret_cast<const char*>(records), count * sizeof(Record));
}

template <typename Record>
bool take_records(std::string_view& bytes, Record* records, std::size_t count = 1) noexcept {
  if (bytes.size() < count * sizeof(Record)) return false;
  bytes.copy(reinterpret_cast<char*>(records), count * sizeof(Record));
  bytes.remove_prefix(count * sizeof(Record));
  return true;
}

}  // namespace

std::string encode_status(const Status& status) {
  std::string bytes;
  append_records(bytes, &management_version);
  append_records(bytes, &status.process);
  for_each_part(status, [&](const auto& part) {
    const std::uint64_t count = part.size();
    append_records(bytes, &count);
    append_records(bytes, part.data(), count);
    return true;
  });
  append_records(bytes, &status.process.time);
  return bytes;
}

std::optional<Status> decode_status(std::string_view bytes) {
  const auto take_part = [&](auto& part) {
    std::uint64_t count = 0;
    if (!take_records(bytes, &count) || count > bytes.size() / sizeof(*part.data())) return false;
    part.resize(count);
    return take_records(bytes, part.data(), count);
  };
  Status status;
  std::uint32_t version = 0;
  std::int64_t time = 0;
  const bool is_whole = take_records(bytes, &version) && version == management_version &&
                        take_records(bytes, &status.process) && for_each_part(status, take_part) &&
                        take_records(bytes, &time) && time == status.process.time;
  return is_whole ? std::optional(std::move(status)) : std::nullopt;
}

}  // namespace verbsmith::soft
