#include "accel/stream/copy_policy.h"

namespace accel {

CopyDecision DecideCopy(const CopyEnd& source, const CopyEnd& target,
                        int64_t bytes) {
  using enum CopyMode;
  const bool upload = source.device.is_cpu();
  if (upload && target.device.is_cpu())
    return {kBlocking, "the host does the copy itself"};
  if (!upload && !target.device.is_cpu()) {
    if (source.device.type() != target.device.type())
      return {kBlocking, "a copy between vendors goes through the host"};
    if (source.device == target.device)
      return {kAsync, "the device's stream orders the copy"};
    if (source.capabilities.Has(Capability::kAsyncPeerCopies))
      return {kAsync, "the vendor's streams order copies between its devices"};
    return {kBlocking,
            "this back end may go through pageable memory without waiting"};
  }

  const CopyEnd& host = upload ? source : target;
  const Capabilities device = (upload ? target : source).capabilities;
  if (!device.Has(Capability::kAsyncHostCopies)) {
    return {kBlocking,
            "this back end uses host memory in place, and may do so after it "
            "is freed"};
  }
  if (host.pinned)
    return {kAsync, "pinned memory stays alive until the copy is done"};
  if (!upload)
    return {kBlocking,
            "pageable memory could be freed while the device writes to it"};
  if (bytes >= internal::kStagingThresholdBytes &&
      device.Has(Capability::kPinnedMemory)) {
    return {kStaged, "pinned chunks let the host copy overlap the transfer"};
  }
  if (device.Has(Capability::kAsyncPageableUploads))
    return {kAsync, "the driver is done with the source when the call returns"};
  return {kBlocking,
          "this back end does not promise to be done with a pageable source"};
}

}  // namespace accel
