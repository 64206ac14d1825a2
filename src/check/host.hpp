// Diagnoses of what lies between a program and the kernel's RDMA devices.
#pragma once

#include <string>

#include "check/finding.hpp"
#include "check/sysfs.hpp"

namespace verbsmith::check {

/// For a kernel with no RDMA device. That is a failure if one is `required`, or if a card lacks its module.
Verdict diagnose_missing_hardware(bool required);
Verdict diagnose_verbs_module();
Verdict diagnose_libibverbs();
/// All that the connection manager needs: its module, its node and its library.
Verdict diagnose_rdma_cm();
/// Whether registered memory stays right in a process that forks.
Verdict diagnose_fork();

/// `node` is a name in /dev/infiniband.
Verdict diagnose_node(const std::string& node);
Verdict diagnose_permissions(const std::string& node);
/// For a device whose node is there, so that only its provider decides whether libibverbs lists it.
Verdict diagnose_provider(const std::string& device, bool listed);

}  // namespace verbsmith::check
