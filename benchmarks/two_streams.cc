// Runs STEPS steps of three operators on two streams. The host never waits, so
// the checker can never take earlier work for finished.
#include <iostream>

#include "ATen/ops/ones.h"
#include "absl/log/absl_check.h"
#include "absl/strings/numbers.h"

#include "accel/device/accel.h"

int main(int argc, char** argv) {
  int64_t steps = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &steps)) {
    std::cerr << "usage: two_streams STEPS\n";
    return 2;
  }
  const accel::Device device = accel::BestDevice().value();
  const accel::Stream current = accel::CurrentStream(device).value();
  const accel::Stream side = accel::NewStream(device).value();
  const at::Tensor rows = at::ones({64, 64}, accel::ToTorch(device).value());
  for (int64_t step = 0; step < steps; ++step) {
    const at::Tensor row = rows[step % 64].neg();
    ABSL_CHECK_OK(side.Wait(current));
    {
      const accel::StreamGuard guard = accel::MakeStreamGuard(side).value();
      rows[step % 64].copy_(row.abs());
    }
    ABSL_CHECK_OK(accel::RecordStream(row, side));
    ABSL_CHECK_OK(current.Wait(side));
  }
}
