// An XRC domain that is opened on a file is shared by all of the host's processes that do the same.
#pragma once

#include "soft/runtime/runtime.hpp"

namespace verbsmith::soft {

/// A process's share in a domain. It is made and destroyed under the lock.
class XrcDomainFile {
 public:
  /// All opens of one file in this process get the same. `flags` are O_CREAT and O_EXCL.
  static std::shared_ptr<XrcDomainFile> open(Runtime& runtime, const Device& device, int descriptor,
                                             int flags);

  XrcDomainFile(Engine& engine, const XrcDomainName& name, int descriptor);
  XrcDomainFile(const XrcDomainFile&) = delete;
  XrcDomainFile& operator=(const XrcDomainFile&) = delete;
  ~XrcDomainFile();

  const std::shared_ptr<const XrcDomain> domain;

 private:
  Engine& engine_;
  Claim claim_;
  void* mapping_;
};

}  // namespace verbsmith::soft
