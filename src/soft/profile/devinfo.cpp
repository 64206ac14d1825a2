// Labels decide what a line is, since posting loses the indentation. Unknown lines are passed over: vendors
// add their own, and people write around the output. For the same reason the first value of a key counts.
#include "soft/profile/devinfo.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "soft/profile/devinfo_values.hpp"
#include "soft/profile/gid_shape.hpp"
#include "soft/profile/values.hpp"
#include "support/format.hpp"

namespace verbsmith::soft {
namespace {

using DevinfoLines = std::span<const DevinfoLine>;

/// Where ibv_devinfo's label is not the member's name.
constexpr std::pair<std::string_view, std::string_view> devinfo_labels[] = {
    {"general_odp_caps", "general_caps"},
    {"completion timestamp_mask", "completion_timestamp_mask"},
    {"raw packet caps", "raw_packet_caps"},
    {"VLAN offloads caps", "raw_packet_caps"},
    {"supported_qp", "supported_qpts"},
    {"capability_flags", "flags"},
    {"maximum available device memory", "max_dm_size"},
    {"port_lid", "lid"},
    {"port_lmc", "lmc"}};

/// `group` is the nested struct that the lines before were about. It settles names that several have.
const schema::Field* field_labelled(std::string_view label, std::span<const schema::Field> fields,
                                    std::string_view group = {}) {
  for (const auto& [printed, member] : devinfo_labels) {
    if (label == printed) label = member;
  }
  const bool needs_group = label == "supported_qpts" || label == "flags";
  const schema::Field* found = nullptr;
  for (const schema::Field& field : fields) {
    if (field.key.substr(field.key.rfind('.') + 1) != label) continue;
    if (!group.empty() && field.key.starts_with(group)) return &field;
    if (found == nullptr && !needs_group) found = &field;
  }
  return found;
}

/// Before Linux 5.19 the kernel's own flags reached user space, in bits that have since been given to FLUSH
/// and atomic writes. Such a kernel gives itself away by bits that mean nothing today.
std::uint64_t trusted_flags(std::uint64_t flags, std::span<const schema::Name> names) {
  constexpr std::uint64_t lasting =
      0xffffffff | IBV_DEVICE_RAW_SCATTER_FCS | IBV_DEVICE_PCI_WRITE_END_PADDING;
  std::uint64_t known = lasting;
  for (const schema::Name& name : names) known |= name.value;
  return (flags & ~known) != 0 ? flags & lasting : flags;
}

/// The lines of one device that come before its ports.
class DevinfoAttributes {
 public:
  explicit DevinfoAttributes(DevinfoLines lines) : line_(lines.front().number) {
    for (const DevinfoLine& line : lines.subspan(1)) read(line);
  }

  [[nodiscard]] bool is_verbose() const { return flags_.has_value(); }
  /// Every version prints those of SRQs last.
  [[nodiscard]] bool has_all_limits() const {
    return values_.contains(field_labelled("max_srq", schema::device_fields()));
  }
  [[nodiscard]] bool has_infiniband_transport() const {
    return transport_.empty() || transport_.starts_with("InfiniBand");
  }

  void write_to(JsonNode& device) const {
    for (const schema::Field& field : schema::device_fields()) {
      if (const auto value = values_.find(&field); value != values_.end()) {
        device.put(field.key, value->second);
      } else if (field.key == "device_cap_flags") {
        if (flags_) device.put(field.key, node_of(trusted_flags(*flags_, field.names), field, line_));
      } else if (const auto list = lists_.find(&field); list != lists_.end()) {
        device.put(field.key, node_of(list->second, field, line_));
      } else if (is_verbose() && field.offset >= sizeof(ibv_device_attr)) {
        // ibv_devinfo leaves out the extensions that a card lacks, and the default device has them all.
        device.put(field.key, node_of(0, field, line_));
      }
    }
    if (vectors_) device.put(schema::key::num_comp_vectors, *vectors_);
  }

 private:
  void read(const DevinfoLine& line) {
    if (!line.has_colon) {
      if (list_ != nullptr) lists_[list_] |= devinfo_flag(line.label, list_->names);
      return;
    }
    list_ = nullptr;
    if (line.value.empty()) return read_heading(line);
    if (line.label == "transport") {
      if (transport_.empty()) transport_ = line.value;
    } else if (line.label == "device_cap_flags" || line.label == "device_cap_flags_ex") {
      flags_ = flags_.value_or(0) | devinfo_number(line);
    } else if (line.label == schema::key::num_comp_vectors) {
      if (!vectors_ && devinfo_number(line) != 0)
        vectors_ = JsonNode::of_number(devinfo_number(line), line.number);
    } else if (const schema::Field* field = field_labelled(line.label, schema::device_fields(), group_)) {
      group_ = field->key.substr(0, field->key.find('.') + 1);
      // Older drivers count no address handles, and report a limit of 0.
      if (values_.contains(field) || (field->key == "max_ah" && line.value == "0")) return;
      if (std::optional<JsonNode> value = devinfo_value(line, *field)) values_.emplace(field, *value);
    }
  }

  void read_heading(const DevinfoLine& line) {
    const schema::Field* field = field_labelled(line.label, schema::device_fields(), group_);
    if (field != nullptr && field->notation == schema::Notation::flags) list_ = field;
    if (field == nullptr) group_ = {};
  }

  std::size_t line_;
  std::map<const schema::Field*, JsonNode> values_;
  std::map<const schema::Field*, std::uint64_t> lists_;  ///< flags that are printed one to a line
  std::optional<std::uint64_t> flags_;
  std::optional<JsonNode> vectors_;
  std::string_view transport_;
  std::string_view group_;
  const schema::Field* list_ = nullptr;
};

/// iWARP and the like keep no GID table, so their ports get the default one.
JsonNode read_devinfo_port(DevinfoLines lines, bool has_gids, std::vector<std::string>& notes) {
  JsonNode port = JsonNode::empty_object(lines.front().number);
  std::vector<DevinfoLine> gids;
  for (const DevinfoLine& line : lines) {
    if (line.label.starts_with("GID[") && has_gids && !line.value.empty() && gids.size() <= max_gid_slots &&
        std::ranges::count(gids, line.label, &DevinfoLine::label) == 0)
      gids.push_back(line);
    const schema::Field* field = field_labelled(line.label, schema::port_fields());
    if (field == nullptr || port.find(field->key) != nullptr || (!has_gids && field->key == "gid_tbl_len"))
      continue;
    if (std::optional<JsonNode> value = devinfo_value(line, *field)) port.put(field->key, *value);
  }
  // The oldest versions print no link layer. Only InfiniBand has LIDs.
  const auto is_set = [&](std::string_view key) {
    const JsonNode* lid = port.find(key);
    return lid != nullptr && lid->number != 0;
  };
  if (port.find("link_layer") == nullptr && (is_set("lid") || is_set("sm_lid")))
    port.put("link_layer", JsonNode::of_text("InfiniBand", port.line));
  const JsonNode* layer = port.find("link_layer");
  const bool is_ethernet = layer == nullptr || layer->text == "Ethernet";
  if (layer == nullptr)
    notes.push_back(support::format("the port in line {} shows no link layer, so it is Ethernet", port.line));
  if (!gids.empty()) {
    port.put(schema::key::gids, devinfo_gids(gids, is_ethernet));
  } else if (is_ethernet && port.find("gid_tbl_len") != nullptr) {
    notes.push_back(
        support::format("the port in line {} shows no GID, so it has the default table", port.line));
  }
  return port;
}

/// Cuts before each line that `starts` a section. What comes before the first is dropped.
std::vector<DevinfoLines> sections_of(DevinfoLines lines, bool (*starts)(const DevinfoLine&)) {
  std::vector<DevinfoLines> sections;
  for (auto first = std::ranges::find_if(lines, starts); first != lines.end();) {
    const auto next = std::find_if(first + 1, lines.end(), starts);
    sections.emplace_back(first, next);
    first = next;
  }
  return sections;
}

/// Leaves out the sections that have none of the `fields`, since a prompt, prose or a log has begun them. If
/// all are such, the text may have been cut just there.
std::vector<DevinfoLines> with_content(std::vector<DevinfoLines> sections,
                                       std::span<const schema::Field> fields) {
  const auto is_empty = [&](DevinfoLines lines) {
    return std::ranges::none_of(lines.subspan(1), [&](const DevinfoLine& line) {
      return line.label == "transport" || field_labelled(line.label, fields) != nullptr;
    });
  };
  if (!std::ranges::all_of(sections, is_empty)) std::erase_if(sections, is_empty);
  return sections;
}

bool starts_device(const DevinfoLine& line) {
  return line.label == devinfo_device_label && !line.value.empty();
}

/// A larger number is some other kind of port.
bool starts_port(const DevinfoLine& line) {
  const std::uint64_t number = line.label == "port" ? parse_whole(line.value).value_or(0) : 0;
  return number >= 1 && number <= UINT8_MAX;
}

/// A port that the text does not show is down, so that no program picks it.
JsonNode read_devinfo_ports(std::span<const DevinfoLines> sections, const JsonNode& device, bool has_gids,
                            std::vector<std::string>& notes) {
  std::map<std::uint64_t, JsonNode> shown;
  for (const DevinfoLines lines : sections) {
    const std::uint64_t number = devinfo_number(lines.front());
    if (!shown.contains(number)) shown.emplace(number, read_devinfo_port(lines, has_gids, notes));
  }
  JsonNode unseen = JsonNode::empty_object(device.line);
  unseen.put("state", JsonNode::of_text("DOWN", device.line));
  if (const JsonNode* layer = shown.begin()->second.find("link_layer")) unseen.put("link_layer", *layer);

  constexpr std::uint64_t most_ports = 8;  // a switchdev card counts each of its representors
  std::uint64_t count = shown.rbegin()->first;
  if (const JsonNode* stated = device.find("phys_port_cnt"))
    count = std::max(count, std::min<std::uint64_t>(stated->number, most_ports));
  JsonNode ports = JsonNode::empty_list(sections.front().front().number);
  for (std::uint64_t number = 1; number <= count; ++number) {
    const auto found = shown.find(number);
    ports.children.push_back(found != shown.end() ? found->second : unseen);
    if (found == shown.end()) {
      notes.push_back(support::format("port {} of {:.80} is not shown, so it is down", number,
                                      device.find(schema::key::name)->text));
    }
  }
  return ports;
}

JsonNode read_devinfo_device(DevinfoLines lines, std::vector<std::string>& notes) {
  const std::string_view name = lines.front().value;
  JsonNode device = JsonNode::empty_object(lines.front().number);
  device.put(schema::key::name, JsonNode::of_text(name, device.line));
  const DevinfoAttributes attributes(DevinfoLines(lines.begin(), std::ranges::find_if(lines, starts_port)));
  attributes.write_to(device);
  if (!attributes.is_verbose()) {
    notes.push_back(support::format(
        "{:.80} has the default limits and features: `ibv_devinfo -v` would show its own", name));
  } else if (!attributes.has_all_limits()) {
    notes.push_back(
        support::format("the limits of {:.80} are cut short, so the rest are the defaults", name));
  }
  const std::vector<DevinfoLines> ports =
      with_content(sections_of(lines, starts_port), schema::port_fields());
  if (ports.empty()) {
    notes.push_back(
        support::format("no port of {:.80} is shown, so it has the default: RoCE v2, active", name));
  } else {
    device.put(schema::key::ports,
               read_devinfo_ports(ports, device, attributes.has_infiniband_transport(), notes));
  }
  return device;
}

/// People post `ibv_devinfo` and then `ibv_devinfo -v`, so the longest section about a card stands for it.
std::vector<DevinfoLines> one_for_each_card(const std::vector<DevinfoLines>& sections) {
  std::vector<DevinfoLines> cards;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> places;
  for (const DevinfoLines lines : sections) {
    const auto guid = std::ranges::find(lines, "node_guid", &DevinfoLine::label);
    const auto [place, is_new] = places.emplace(
        std::pair(lines.front().value, guid != lines.end() ? guid->value : std::string_view()), cards.size());
    if (is_new) cards.push_back(lines);
    if (lines.size() > cards[place->second].size()) cards[place->second] = lines;
  }
  return cards;
}

}  // namespace

bool is_devinfo(std::string_view text) {
  if (text.find(devinfo_device_label) == std::string_view::npos) return false;
  const auto skip_blanks = [&] {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n\xef\xbb\xbf"), text.size()));
  };
  skip_blanks();
  if (text.starts_with("//") || text.starts_with("/*")) return text.find('{') == std::string_view::npos;
  if (!text.starts_with('{')) return true;
  // A prompt can begin with a brace too.
  text.remove_prefix(1);
  skip_blanks();
  return !text.starts_with('"') && !text.starts_with('/') && !text.starts_with('}');
}

JsonNode parse_devinfo(std::string text, std::vector<std::string>& notes) {
  const std::vector<DevinfoLine> lines = devinfo_lines(text, notes);
  const std::vector<DevinfoLines> cards =
      one_for_each_card(with_content(sections_of(lines, starts_device), schema::device_fields()));
  if (cards.empty()) {
    throw DocumentError{lines.empty() ? 1 : lines.front().number,
                        "no \"hca_id:\" is followed by a device's name and a line end"};
  }
  if (cards.size() > max_profile_devices) {
    throw DocumentError{cards[max_profile_devices].front().number,
                        support::format("there are more devices than the limit of {}", max_profile_devices)};
  }
  JsonNode devices = JsonNode::empty_list(lines.front().number);
  for (const DevinfoLines card : cards) devices.children.push_back(read_devinfo_device(card, notes));
  JsonNode profile = JsonNode::empty_object(devices.line);
  profile.put(schema::key::version, JsonNode::of_number(schema::version, devices.line));
  profile.put(schema::key::devices, std::move(devices));
  return profile;
}

}  // namespace verbsmith::soft
