// Keys that stand for pieces of other keys' memory.
#include "card/mlx5/devx/firmware.hpp"

namespace verbsmith::card::mlx5::devx {
namespace {

class IndirectKey final : public Object, public FirmwareObject {
 public:
  IndirectKey(Session& session, const Domain& domain)
      : Object(session), region_(Region::allocate_indirect(session.context(), domain)) {}
  ~IndirectKey() override {
    errno_result([&] { session().context().destroy(*region_, kind); });
  }

  void check_can_be_destroyed() const override { region_->refuse_if_used(kind); }
  [[nodiscard]] Region& region() const noexcept { return *region_; }

 private:
  static constexpr const char* kind = "indirect key";

  std::shared_ptr<Region> region_;
};

constexpr std::uint32_t key_context = create_mkey_in::memory_key_mkey_entry;

std::vector<IndirectLayout::Piece> read_pieces(Inbox& in) {
  constexpr std::uint32_t any_sizes = 2;    // KLM
  constexpr std::uint32_t equal_sizes = 3;  // KSM
  constexpr std::uint32_t entry_bits = 128;
  const std::uint32_t mode = in.get(key_context + mkc::access_mode_1_0);
  if (mode != any_sizes && mode != equal_sizes)
    fail(Status::bad_parameter, "its access mode is {}, and the card makes only keys that list other keys",
         mode);
  const std::uint64_t equal_size = std::uint64_t{1} << in.get(key_context + mkc::log_entity_size);
  const std::uint32_t count =
      in.get_up_to(create_mkey_in::translations_octword_actual_size,
                   in.get(key_context + mkc::translations_octword_size), "count of pieces");
  std::vector<IndirectLayout::Piece> pieces;
  for (std::uint32_t entry = create_mkey_in::klm_pas_mtt; pieces.size() < count; entry += entry_bits) {
    const std::uint32_t own_size = in.get(entry + klm::byte_count);
    pieces.push_back({in.get(entry + klm::mkey), in.get64(entry + klm::address),
                      mode == equal_sizes ? equal_size : own_size});
  }
  return pieces;
}

}  // namespace

void create_mkey(Call& call) {
  constexpr std::pair<Field, unsigned> rights[] = {{mkc::lw, IBV_ACCESS_LOCAL_WRITE},
                                                   {mkc::rr, IBV_ACCESS_REMOTE_READ},
                                                   {mkc::rw, IBV_ACCESS_REMOTE_WRITE},
                                                   {mkc::a, IBV_ACCESS_REMOTE_ATOMIC}};
  constexpr std::uint32_t any_qp = 0xffffff;
  Inbox& in = call.in;
  if (in.get(key_context + mkc::qpn) != any_qp)
    fail(Status::bad_parameter, "the card cannot tie a key to one QP");
  in.ignore({key_context + mkc::lr, key_context + mkc::umr_en, key_context + mkc::en_rinval,
             key_context + mkc::relaxed_ordering_write});
  IndirectChange change{.is_free = in.is_set(key_context + mkc::free),
                        .tag = static_cast<std::uint8_t>(in.get(key_context + mkc::mkey_7_0)),
                        .start = in.get64(key_context + mkc::start_addr),
                        .length = in.get64(key_context + mkc::len),
                        .pieces = read_pieces(in)};
  for (const auto& [field, right] : rights) {
    change.access_mask |= right;
    if (in.is_set(key_context + field)) change.access |= right;
  }
  auto key = std::make_unique<IndirectKey>(call.session, call.session.domain(in.get(key_context + mkc::pd)));
  key->region().change(std::move(change));
  const std::uint32_t index = key->region().key() >> 8;
  call.add(std::move(key), index);
}

}  // namespace verbsmith::card::mlx5::devx
