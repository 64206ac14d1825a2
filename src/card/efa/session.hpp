// The parts of the commands that the kernel's efa driver reads and answers.
#pragma once

#include "card/efa/address_book.hpp"
#include "card/efa/reorder.hpp"

namespace verbsmith::card::efa {

class EfaSession final : public Session {
 public:
  explicit EfaSession(Device& device);

  void describe_context(Command& command) override;
  void describe_device(Command& command) override;
  void describe_domain(Command& command, const Domain& domain) override;
  std::unique_ptr<CardAddress> create_address(const Domain& domain, const ibv_ah_attr& attributes,
                                              Command& command) override;
  std::unique_ptr<CardCq> create_cq(CqRequest request, Command& command) override;
  std::unique_ptr<CardQp> create_qp(QpRequest request, Command& command) override;

  [[nodiscard]] const AddressBook& addresses() const noexcept { return addresses_; }

  /// For a new SRD QP. Null if it is to keep the order.
  [[nodiscard]] std::unique_ptr<Reorderer> make_reorderer(Reorderer::Outlet& outlet);
  /// The program is about to look for completions.
  void release_held_requests() noexcept;

 private:
  AddressBook addresses_;
  std::optional<std::mt19937_64> seeds_;  ///< one for each SRD QP
  List<Reorderer> holding_;
};

}  // namespace verbsmith::card::efa
