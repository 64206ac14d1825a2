#include "simulation/endpoint.hpp"

#include <cstring>

#include "soft/engine/qp_posting.hpp"

namespace verbsmith::simulation {
namespace {

using Kind = rules::Opcode::Kind;

constexpr std::uint32_t most_requests = 24;
constexpr std::uint32_t max_inline = 64;
constexpr std::uint32_t word = sizeof(std::uint64_t);
constexpr std::uint32_t counter_size = 64;
constexpr std::size_t pattern_size = 1 << 23;
constexpr unsigned all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                                IBV_ACCESS_REMOTE_ATOMIC | newer::IBV_ACCESS_FLUSH_GLOBAL;

/// The bytes that a request at this offset moves. None is 0, which is what untouched memory holds.
std::span<const std::byte> pattern(std::uint32_t offset, std::uint32_t length) {
  static const auto all = [] {
    std::vector<std::byte> bytes(pattern_size);
    Random random(0);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random.between(1, 255));
    return bytes;
  }();
  return std::span(all).subspan(offset, length);
}

bool same(std::span<const std::byte> one, std::span<const std::byte> other) {
  return one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0;
}

std::uint32_t random_length(Random& random) {
  if (random.percent(60)) return random.below(max_inline + 20);
  if (random.percent(40)) return (256U << random.below(5)) + random.below(3) - 1;
  if (random.percent(70)) return random.below(10'000);
  return random.between(1, 4) * soft::max_fragment + (random.percent(50) ? 0 : random.below(5000));
}

}  // namespace

bool Endpoint::Request::consumes_receive() const {
  return info().kind == Kind::send || info().extra == rules::Opcode::Extra::immediate;
}

Endpoint::Endpoint(Host& on, bool must_succeed) : host(on), world_(on.world), must_succeed_(must_succeed) {
  std::uint64_t counter = 0;
  for (std::uint32_t count = world_.random.between(1, most_requests); count != 0; --count) {
    const Request& request = requests_.emplace_back(make_request(area_size_, counter));
    // The gap shows a write that goes too far.
    area_size_ += (request.length + 2 * word - 1) / word * word;
    counter += request.addend;
  }
  requests_.back().flags |= IBV_SEND_SIGNALED;

  soft::Context& context = *host.context;
  domain_ = soft::Domain::allocate(context);
  soft::Cq::Storage entries(context.device(), 2 * most_requests, {});
  cq_.emplace(context, soft::Cq::Options{}, entries, static_cast<CqListener&>(*this));
  if (world_.random.percent(25)) {
    const soft::Srq::Options options{.domain = domain_.get()};
    auto storage = soft::Srq::allocate(context.device(), options, {most_requests, 3, 0}, {});
    srq_.emplace(context, options, storage, static_cast<EventListener&>(*this));
  }
  soft::QpPlan plan(context.device(),
                    {.capacity = {most_requests, most_requests, 3, 3, max_inline},
                     .domain = domain_.get(),
                     .send_cq = &*cq_,
                     .receive_cq = &*cq_,
                     .srq = srq_ ? &*srq_ : nullptr},
                    {});
  qp_.emplace(host.context, plan, static_cast<EventListener&>(*this));
  host.pollers.emplace_back([this] { poll(); });
}

Endpoint::~Endpoint() {
  host.pollers.clear();
  qp_.reset();
  srq_.reset();
  if (region_) host.context->destroy(*region_, "region");
  host.context->destroy(*domain_, "domain");
}

Endpoint::Request Endpoint::make_request(std::uint32_t offset, std::uint64_t counter) {
  static constexpr auto opcodes = std::to_array<unsigned>(
      {IBV_WR_SEND, IBV_WR_SEND, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
       IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
       IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_WRITE, newer::IBV_WR_FLUSH});
  Random& random = world_.random;
  Request request{.opcode = opcodes.at(random.below(opcodes.size())), .offset = offset, .before = counter};
  const rules::Opcode& info = request.info();
  if (info.list != rules::Opcode::List::none)
    request.length = info.is_one_word ? word : random_length(random);
  if (info.kind == Kind::atomic) request.addend = random.between(1, 1000);
  if (!info.is_one_word && random.percent(30)) request.pieces = random.between(2, 3);
  if (random.percent(50)) request.flags |= IBV_SEND_SIGNALED;
  if (random.percent(10)) request.flags |= IBV_SEND_FENCE;
  if (request.length <= max_inline && random.percent(40)) request.flags |= IBV_SEND_INLINE;
  return request;
}

// After the counter come an area for this end's own requests, one that the peer's sends and writes fill, and
// one that the peer reads.
std::span<std::byte> Endpoint::bytes(Area area, const Request& request) {
  if (area == Area::counter) return std::span(memory_).first(word);
  std::size_t start = counter_size + request.offset;
  if (area != Area::local) start += area_size_;
  if (area == Area::readable) start += peer_->area_size_;
  return std::span(memory_).subspan(start, request.length);
}

std::uint64_t Endpoint::counter() const {
  std::uint64_t value = 0;
  std::memcpy(&value, memory_.data(), word);
  return value;
}

void Endpoint::pair_with(Endpoint& peer) {
  peer_ = &peer;
  memory_.resize(counter_size + area_size_ + 2 * std::size_t{peer.area_size_});
  for (std::size_t index = 0; index < peer.requests_.size(); ++index) {
    const Request& request = peer.requests_[index];
    if (request.consumes_receive()) expected_.push_back(index);
    if (request.info().kind == Kind::read)
      std::ranges::copy(pattern(request.offset, request.length), bytes(Area::readable, request).begin());
  }
  const auto address = reinterpret_cast<std::uintptr_t>(memory_.data());
  region_ = soft::Region::register_memory(
      *host.context, *domain_, {host.context->device(), address, memory_.size(), address, all_rights});
}

std::vector<ibv_sge> Endpoint::entries(std::span<std::byte> bytes, std::uint32_t pieces) const {
  std::vector<ibv_sge> list;
  for (; pieces != 0; --pieces) {
    const auto size = static_cast<std::uint32_t>(bytes.size() / pieces);
    list.push_back({reinterpret_cast<std::uintptr_t>(bytes.data()), size, region_->key()});
    bytes = bytes.subspan(size);
  }
  return list;
}

void Endpoint::start_receiving() {
  // Some ends have all their receives ready, and others keep their peer waiting.
  const bool is_prompt = world_.random.percent(50);
  for (std::size_t count = expected_.size(); count != 0; --count) {
    is_prompt ? post_next_receive()
              : host.after(world_.random.below(3 * millisecond), [this] { post_next_receive(); });
  }
}

void Endpoint::post_next_receive() {
  const Request& request = peer_->requests_[expected_[receives_posted_]];
  auto list = entries(bytes(Area::written, request), world_.random.percent(70) ? 1 : 3);
  ibv_recv_wr receive{receives_posted_++, nullptr, list.data(), static_cast<int>(list.size())};
  ibv_recv_wr* bad = nullptr;
  require((srq_ ? srq_->post(&receive, &bad) : qp_->post_receives(&receive, &bad)) == 0,
          "a receive is taken");
}

void Endpoint::start_sending() {
  host.after(world_.random.below(20 * microsecond), [this] { post_next_sends(); });
}

soft::WorkRequest Endpoint::work_request(std::size_t index, std::span<const ibv_sge> list) {
  const Request& request = requests_[index];
  const Kind kind = request.info().kind;
  const Area target = kind == Kind::atomic ? Area::counter
                      : kind == Kind::read ? Area::readable
                                           : Area::written;
  soft::WorkRequest work{
      .id = index,
      .opcode = request.opcode,
      .flags = request.flags,
      .entries = list,
      .immediate = static_cast<std::uint32_t>(index),
      .remote_address = reinterpret_cast<std::uintptr_t>(peer_->bytes(target, request).data()),
      .remote_key = peer_->region_->key()};
  if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) work.operands = {request.addend, 0};
  if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
    work.operands = {request.before, request.before + request.addend};
  if (request.opcode == newer::IBV_WR_FLUSH) work.operands = {word, newer::IBV_FLUSH_GLOBAL};
  return work;
}

void Endpoint::post_next_sends() {
  qp_->check_can_send();
  for (unsigned count = world_.random.between(1, 8); count != 0 && posted_ != requests_.size(); --count) {
    const Request& request = requests_[posted_];
    const auto local = bytes(Area::local, request);
    const rules::Opcode::List use = request.info().list;
    if (use == rules::Opcode::List::gather)
      std::ranges::copy(pattern(request.offset, request.length), local.begin());
    const auto list = entries(local, use == rules::Opcode::List::none ? 0 : request.pieces);
    const soft::WorkRequest work = work_request(posted_++, list);
    if (!qp_->check_send(work)) throw std::logic_error("the send queue is full");
    qp_->enqueue_send(work);
    if (soft::is_inline(work)) std::ranges::fill(local, std::byte{0});
  }
  qp_->start_sending();
  if (posted_ != requests_.size()) start_sending();
}

void Endpoint::fail() {
  if (qp_->state() != IBV_QPS_RESET) qp_->modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

void Endpoint::on_event(ibv_event_type event) noexcept {
  has_fatal_event_ |= event != IBV_EVENT_COMM_EST && event != IBV_EVENT_QP_LAST_WQE_REACHED;
}

void Endpoint::poll() {
  require(!has_fatal_event_, "a correct peer causes no error event");
  while (!cq_->empty()) {
    const ibv_wc completion = cq_->pop().plain;
    world_.record({completion.wr_id, completion.status, completion.opcode, completion.byte_len,
                   completion.imm_data, completion.qp_num, completion.src_qp, completion.wc_flags});
    (completion.opcode & IBV_WC_RECV) != 0 ? on_receive_completion(completion)
                                           : on_send_completion(completion);
  }
}

void Endpoint::on_send_completion(const ibv_wc& completion) {
  require(completion.wr_id >= completed_ && completion.wr_id < posted_,
          "requests complete once, and in order");
  const bool had_failed = succeeded_ != completed_;
  // The unsignaled requests before it have succeeded.
  for (; completed_ <= completion.wr_id; ++completed_) {
    const Request& request = requests_[completed_];
    const bool is_last = completed_ == completion.wr_id;
    require(is_last || (request.flags & IBV_SEND_SIGNALED) == 0, "a signaled request has its completion");
    if (!is_last || completion.status == IBV_WC_SUCCESS) {
      require(!had_failed, "no request succeeds after one has failed");
      check_success(request);
      ++succeeded_;
    }
    // The memory is the application's again.
    std::ranges::fill(bytes(Area::local, request), std::byte{0});
  }
  if (completion.status == IBV_WC_SUCCESS) {
    const Request& request = requests_[completion.wr_id];
    require((request.flags & IBV_SEND_SIGNALED) != 0, "an unsignaled success has no completion");
    return require(completion.opcode == request.info().completion, "a completion has its request's opcode");
  }
  require(!must_succeed_, "a few mishaps fail no request");
  world_.count(completion.status == IBV_WC_WR_FLUSH_ERR ? "flushed request" : "failed request");
  const bool is_exhausted =
      completion.status == IBV_WC_RETRY_EXC_ERR || completion.status == IBV_WC_RNR_RETRY_EXC_ERR;
  require(completion.status == IBV_WC_WR_FLUSH_ERR || (is_exhausted && !had_failed),
          "a request fails only for want of retries, and the rest are flushed");
}

void Endpoint::check_success(const Request& request) {
  const Kind kind = request.info().kind;
  const auto expected = pattern(request.offset, request.length);
  world_.count(request.info().name);
  if (kind == Kind::read) require(same(bytes(Area::local, request), expected), "a read brings every byte");
  if (kind == Kind::send || kind == Kind::write)
    require(same(peer_->bytes(Area::written, request), expected),
            "every byte has arrived when its request completes");
  if (kind == Kind::atomic) {
    require(same(bytes(Area::local, request), std::as_bytes(std::span(&request.before, 1))),
            "atomics run once, and in order");
  }
}

void Endpoint::on_receive_completion(const ibv_wc& completion) {
  require(completion.wr_id == receives_completed_++, "receives complete once, and in order");
  if (completion.status != IBV_WC_SUCCESS)
    return require(completion.status == IBV_WC_WR_FLUSH_ERR, "a receive fails only by a flush");
  require(completion.wr_id == received_++, "no receive succeeds after one has failed");
  const std::size_t index = expected_[completion.wr_id];
  const Request& request = peer_->requests_[index];
  const bool has_immediate = request.info().extra == rules::Opcode::Extra::immediate;
  require(index < peer_->posted_ && completion.byte_len == request.length &&
              ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) == has_immediate &&
              (!has_immediate || completion.imm_data == index),
          "messages arrive once, and in order");
  require(same(bytes(Area::written, request), pattern(request.offset, request.length)),
          "a message brings every byte");
}

void Endpoint::check_outcome() {
  if (host.is_dead()) return;
  require(completed_ == posted_ && (posted_ == 0 || is_done()), "every request completes or is flushed");
  require(!must_succeed_ || succeeded_ == requests_.size(), "every request is posted and succeeds");
  fail();
  host.finish_call();
  require(srq_ || receives_completed_ == receives_posted_, "every receive completes or is flushed");

  const std::span theirs(peer_->requests_);
  const auto consumed = std::ranges::count_if(theirs.first(peer_->succeeded_), &Request::consumes_receive);
  require(std::cmp_greater_equal(received_, consumed), "a message that succeeded was received");
  const auto is_state_after = [&](const Request& request) {
    return counter() == request.before + request.addend;
  };
  const auto may_be_last =
      theirs.first(peer_->posted_).subspan(std::max<std::size_t>(peer_->succeeded_, 1) - 1);
  require(std::ranges::any_of(may_be_last, is_state_after) || (peer_->succeeded_ == 0 && counter() == 0),
          "the counter has had each atomic at most once");
  for (const Request& request : theirs) {
    const auto written = bytes(Area::written, request);
    require(written.data()[written.size()] == std::byte{0}, "nothing is written past a request's end");
  }
}

}  // namespace verbsmith::simulation
