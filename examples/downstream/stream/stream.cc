#include "stream/stream.h"

absl::StatusOr<float> StreamedMean(const std::vector<at::Tensor>& batches,
                                   accel::Device device) {
  if (batches.empty())
    return absl::InvalidArgumentError("there are no batches");
  const absl::StatusOr<accel::Stream> compute = accel::CurrentStream(device);
  if (!compute.ok()) return compute.status();
  absl::StatusOr<accel::AsyncCopy> upload =
      accel::CopyAsync(batches[0], device);
  at::Tensor total;
  int64_t count = 0;
  for (size_t next = 1; next <= batches.size(); ++next) {
    const absl::StatusOr<at::Tensor> batch =
        upload.ok() ? upload->WaitOn(*compute) : upload.status();
    if (!batch.ok()) return batch.status();
    total = total.defined() ? total.add(batch->sum()) : batch->sum();
    count += batch->numel();
    if (next < batches.size()) upload = accel::CopyAsync(batches[next], device);
  }
  return total.div(count).item<float>();
}
