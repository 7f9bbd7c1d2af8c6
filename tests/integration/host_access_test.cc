// The host's own use of memory: what must be reported, and what must be left
// to run.
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <functional>
#include <iterator>
#include <set>
#include <thread>
#include <vector>

#include "ATen/core/Tensor.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/from_blob.h"
#include "ATen/ops/ones.h"
#include "absl/strings/str_cat.h"

#include "accel/testing/sim.h"

namespace {

using accel::sim::HazardKind;
using accel::sim::IsHazard;
using at::Tensor;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::string Line(int line) {
  return absl::StrCat("host_access_test.cc:", line);
}

int64_t ResidentBytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

class HostAccess : public ::testing::Test {
 protected:
  void Wait() { at::ones({}, device_).item(); }
  void TearDown() override { Wait(); }
  void ExpectSilence() { EXPECT_THAT(machine_.TakeHazards(), IsEmpty()); }
  void ExpectOne(HazardKind kind) {
    const auto hazards = machine_.TakeHazards();
    ASSERT_THAT(hazards, ElementsAre(IsHazard(kind)));
    EXPECT_THAT(hazards[0].second.location, HasSubstr("host_access_test.cc:"));
  }
  void UploadFirstHalf() { pinned_.slice(0, 0, 4).to(device_, true); }
  void DownloadFirstHalf() {
    pinned_.slice(0, 0, 4).copy_(at::ones({4}, device_), true);
  }

  const Tensor made_before_the_machine_ = at::ones({4});
  accel::sim::ScopedMachine machine_;
  const c10::Device device_ = machine_.torch_device();
  const Tensor pinned_ = at::ones({8}).pin_memory();
  float* const values_ = pinned_.data_ptr<float>();
};

TEST_F(HostAccess, ToDeviceMemoryIsReportedWithItsLineAndThenGoesOn) {
  const std::vector<std::function<float(const Tensor&)>> reads = {
      [](const Tensor& x) { return x.const_data_ptr<float>()[1]; },
      [](const Tensor& x) { return x.accessor<float, 1>()[1]; },
      [](const Tensor& x) {
        std::vector<float> copy(x.numel());
        std::memcpy(copy.data(), x.const_data_ptr(), x.nbytes());
        return copy[1];
      },
      [](const Tensor& x) {
        return at::from_blob(x.data_ptr(), x.sizes()).mean().item<float>();
      }};
  for (const auto& read : reads) {
    const Tensor x = at::ones({1 << 18}, device_).mul(3);
    const int line = __LINE__ - 1;
    x.cpu();
    EXPECT_EQ(read(x), 3);
    const auto hazards = machine_.TakeHazards();
    ASSERT_THAT(hazards, ElementsAre(IsHazard(HazardKind::kDevicePointer)));
    EXPECT_THAT(hazards[0].first.location, EndsWith(Line(line)));
    EXPECT_THAT(hazards[0].second.location, HasSubstr("host_access_test.cc:"));
    EXPECT_THAT(hazards[0].fix,
                HasSubstr(device_.is_mps() ? "Metal" : "cannot"));
  }
}

TEST_F(HostAccess, ToDeviceMemoryKeepsWhatWasWritten) {
  const Tensor x = at::empty({1}, device_);
  *x.data_ptr<float>() = 5;
  ExpectOne(HazardKind::kDevicePointer);
  EXPECT_EQ(x.item<float>(), 5);
}

TEST_F(HostAccess, ToAFreedBlockHidesNoneToItsNeighbour) {
  const Tensor live = at::ones({1 << 14}, device_);
  const volatile float* const freed =
      at::ones({1 << 14}, device_).const_data_ptr<float>();
  Wait();
  [[maybe_unused]] const float stale = freed[1 << 13];
  ExpectOne(HazardKind::kDevicePointer);
  const float value = *live.const_data_ptr<float>();
  EXPECT_EQ(value, 1);
  ExpectOne(HazardKind::kDevicePointer);
}

TEST_F(HostAccess, FindsNaNInMemoryThatWasNeverWritten) {
  for (const at::ScalarType type : {at::kFloat, at::kHalf, at::kBFloat16}) {
    at::ones({1000}, at::dtype(type).device(device_));
    const Tensor x = at::empty({1000}, at::dtype(type).device(device_));
    x[0].zero_();
    EXPECT_EQ(x.cpu().isnan().sum().item<int64_t>(), 999);
  }
  EXPECT_TRUE(at::empty({}, at::TensorOptions().pinned_memory(true))
                  .isnan()
                  .item<bool>());
}

TEST_F(HostAccess, FromAThreadThatBlocksAllSignalsIsJudged) {
  UploadFirstHalf();
  for (const int element : {6, 1}) {
    ExpectSilence();
    std::thread([&] {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      values_[element] = 2;
    }).join();
  }
  ExpectOne(HazardKind::kHostWrite);
}

TEST_F(HostAccess, ThroughInputIsJudgedByItsBytes) {
  const int zeros = open("/dev/zero", O_RDONLY);
  FILE* const stream = std::fopen("/dev/zero", "r");
  std::setvbuf(stream, nullptr, _IONBF, 0);
  int pair[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair), 0);
  const std::vector<std::function<int64_t(float*)>> inputs = {
      [&](float* to) { return read(zeros, to, 16); },
      [&](float* to) { return pread(zeros, to, 16, 0); },
      [&](float* to) { return 4 * std::fread(to, 4, 4, stream); },
      [&](float* to) { return 4 * fread_unlocked(to, 4, 4, stream); },
      [&](float* to) {
        const iovec part{to, 16};
        return preadv2(zeros, &part, 1, 0, 0);
      },
      [&](float* to) {
        const iovec parts[] = {{to, 4}, {to + 1, 12}};
        return readv(zeros, parts, 2);
      },
      [&](float* to) {
        const char message[16] = {};
        send(pair[0], message, 16, 0);
        return recv(pair[1], to, 16, 0);
      },
      [&](float* to) {
        std::ifstream file;
        file.rdbuf()->pubsetbuf(nullptr, 0);
        file.open("/dev/zero");
        return file.read(reinterpret_cast<char*>(to), 16).gcount();
      }};
  for (const auto& input : inputs) {
    pinned_.fill_(1);
    UploadFirstHalf();
    EXPECT_EQ(input(values_ + 4), 16);
    EXPECT_EQ(pinned_.sum().item<float>(), 4);
    ExpectSilence();
    EXPECT_EQ(input(values_), 16);
    ExpectOne(HazardKind::kHostWrite);
  }
  std::fclose(stream);
  for (const int file : {zeros, pair[0], pair[1]}) close(file);
}

TEST_F(HostAccess, ThroughOutputIsJudgedByItsBytes) {
  FILE* const stream = std::tmpfile();
  std::setvbuf(stream, nullptr, _IONBF, 0);
  const std::vector<std::function<int64_t(float*)>> outputs = {
      [&](float* from) { return write(fileno(stream), from, 16); },
      [&](float* from) { return 4 * std::fwrite(from, 4, 4, stream); }};
  for (const auto& output : outputs) {
    DownloadFirstHalf();
    EXPECT_EQ(output(values_ + 4), 16);
    ExpectSilence();
    EXPECT_EQ(output(values_), 16);
    ExpectOne(HazardKind::kHostRead);
  }
  std::vector<float> written(16);
  ASSERT_EQ(pread(fileno(stream), written.data(), 64, 0), 64);
  EXPECT_THAT(written, ::testing::Each(1));
  std::fclose(stream);
}

TEST_F(HostAccess, InAForkedChildIsToItsOwnCopy) {
  UploadFirstHalf();
  const pid_t child = fork();
  if (child == 0) {
    values_[0] = 2;
    _exit(static_cast<int>(machine_.TakeHazards().size()));
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(HostAccess, ToATensorThatIsOlderThanTheMachineIsJudged) {
  made_before_the_machine_.copy_(at::ones({4}, device_), true);
  at::ones({4}).sum();
  ExpectSilence();
  made_before_the_machine_.sum();
  ExpectOne(HazardKind::kHostRead);
}

TEST_F(HostAccess, IsJudgedWithTensOfThousandsOfCopiesInFlight) {
  const Tensor loss = at::ones({}, device_);
  std::vector<Tensor> buffers;
  for (int i = 0; i < 40'000; ++i) {
    buffers.push_back(at::empty({}, at::TensorOptions().pinned_memory(true)));
    i % 2 == 0 ? buffers.back().copy_(loss, true)
               : loss.copy_(buffers.back(), true);
  }
  std::ifstream maps("/proc/self/maps");
  EXPECT_LT(std::count(std::istreambuf_iterator<char>(maps), {}, '\n'), 20'000);
  buffers[39'999].sum();
  ExpectSilence();
  buffers[39'998].sum();
  ExpectOne(HazardKind::kHostRead);
  Wait();
}

TEST_F(HostAccess, SmallTensorsSharePages) {
  std::vector<Tensor> tensors;
  std::set<uintptr_t> pages;
  for (int i = 0; i < 10'000; ++i) {
    tensors.push_back(at::empty({4}));
    pages.insert(reinterpret_cast<uintptr_t>(tensors.back().data_ptr()) / 4096);
  }
  EXPECT_LT(pages.size(), 1000);
}

TEST_F(HostAccess, LargeFreedBlocksGoBackToTheHost) {
  const int64_t before = ResidentBytes();
  for (int64_t mebibytes = 64; mebibytes < 112; mebibytes += 8)
    at::ones({mebibytes << 18}, device_);
  EXPECT_LT(ResidentBytes() - before, 64 << 20);
}

}  // namespace
