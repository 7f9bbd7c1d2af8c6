// A simulated vendor behaves as its profile says, through LibTorch's own calls.
#include <sys/resource.h>

#include "ATen/ATen.h"
#include "ATen/autocast_mode.h"
#include "c10/core/Event.h"
#include "c10/core/StreamGuard.h"

#include "accel/device/torch/internal/versions.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/sim.h"

namespace accel::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

#define EXPECT_ERROR(statement, text) \
  EXPECT_THAT([&] { statement; },     \
              ::testing::ThrowsMessage<c10::Error>(HasSubstr(text)))

class Devices : public ::testing::Test {
 protected:
  ScopedMachine machine_;
  const Profile& profile_ = machine_.profile();
  const c10::Device device_ = machine_.torch_device();
  const c10::impl::VirtualGuardImpl guard_{device_.type()};
};

TEST_F(Devices, StartOnlyWhenUsed) {
  const int last = guard_.deviceCount() - 1;
  EXPECT_THAT(machine_.initialized_devices(), IsEmpty());
  EXPECT_EQ(at::ones({3}, machine_.torch_device(last)).sum().item<float>(), 3);
  EXPECT_THAT(machine_.initialized_devices(),
              ElementsAre(machine_.device(last)));
  EXPECT_ERROR(at::ones({1}, machine_.torch_device(last + 1)),
               "invalid device ordinal");
}

TEST_F(Devices, DoNotMix) {
  const at::Tensor x = at::ones({3}, device_);
  EXPECT_ERROR(x + at::ones({3}), "same device");
  EXPECT_ERROR(
      at::ones({3}).index({at::zeros({1}, x.options().dtype(at::kLong))}),
      "same device");
  EXPECT_ERROR(at::ones({}).add_(x.sum()), "same device");
  EXPECT_EQ((x + at::ones({})).device(), device_);
  EXPECT_EQ(at::zeros({2}).fill_(x.sum()).sum().item<float>(), 6);
  if (guard_.deviceCount() == 1) return;
  EXPECT_ERROR(x + x.to(machine_.torch_device(1)), "same device");
}

TEST_F(Devices, HoldFloat64AsTheVendorDoes) {
  const at::Tensor fine = at::full({1}, 1 + 1e-12, at::kDouble);
  if (profile_.float64 == Profile::Float64::kRefused) {
    EXPECT_ERROR(fine.to(device_), "float64");
    EXPECT_ERROR(at::ones({1}, device_).sum(at::kDouble), "float64");
  } else {
    EXPECT_EQ(fine.to(device_).cpu().equal(fine),
              profile_.float64 == Profile::Float64::kNative);
  }
}

TEST_F(Devices, HaveTheVendorsStreams) {
  const c10::Stream first = guard_.getNewStream(device_);
  if (profile_.pool_streams == 0) {
    EXPECT_EQ(first, guard_.getDefaultStream(device_));
    EXPECT_ERROR(first.query(), "doesn't support");
    EXPECT_ERROR(first.synchronize(), "doesn't support");
    return;
  }
  c10::Stream last = first;
  for (int i = 1; i < 32; ++i)
    EXPECT_NE(last = guard_.getNewStream(device_), first);
  EXPECT_EQ(guard_.getNewStream(device_), first);
  EXPECT_EQ(last == guard_.getStream(device_), !profile_.has_default_stream);
  if (!profile_.has_default_stream) {
    EXPECT_ERROR(guard_.getDefaultStream(device_), "doesn't support");
  }
  if (profile_.internal_quirks.rejects_low_priority) {
    EXPECT_ERROR(guard_.getNewStream(device_, 1), "priority");
  }
}

TEST_F(Devices, AnswerEventsFromVirtualTime) {
  c10::Event start(device_.type(), accel::internal::TimedEventFlag()),
      end(device_.type(), accel::internal::TimedEventFlag());
  const at::Tensor x = at::ones({1}, device_);
  start.record(guard_.getStream(device_));
  for (int i = 0; i < 100; ++i) x.add_(1);
  end.record(guard_.getStream(device_));
  EXPECT_FALSE(end.query());
  while (!end.query()) {
  }
  EXPECT_NEAR(start.elapsedTime(end), 100 * 0.010, 0.001);
  end.synchronize();
  if (profile_.internal_quirks.elapsed_time_hangs) {
    EXPECT_ERROR(start.elapsedTime(end), "can hang");
  }
}

TEST_F(Devices, HaveGeneratorsOfTheirOwn) {
  at::manual_seed(7);
  const at::Tensor first_on_cpu = at::rand({8});
  at::manual_seed(7);
  EXPECT_FALSE(at::rand({8}, device_).cpu().equal(first_on_cpu));
  at::dropout(at::ones({8}, device_), 0.5, /*train=*/true);
  EXPECT_TRUE(at::rand({8}).equal(first_on_cpu))
      << "the device drew on the CPU's generator";
  EXPECT_ERROR(at::rand({8}, at::detail::createCPUGenerator(), device_),
               "for generator");
}

TEST_F(Devices, HoldSparseTensorsButDoNotComputeWithThem) {
  const at::Tensor sparse =
      at::empty({5}, at::device(device_).layout(at::kSparse));
  EXPECT_EQ(sparse._values().device(), device_);
  EXPECT_ERROR(sparse + sparse, "Could not run");
}

TEST_F(Devices, Autocast) {
  const at::Tensor x = at::ones({2, 2}, device_).requires_grad_();
  at::autocast::set_autocast_enabled(device_.type(), true);
  const at::Tensor product = x.mm(x);
  const at::Tensor soft = product.softmax(0);
  at::autocast::set_autocast_enabled(device_.type(), false);
  at::autocast::clear_cache();
  EXPECT_EQ(product.scalar_type(), at::kHalf);
  EXPECT_EQ(soft.scalar_type(), at::kFloat);
  (product.sum() + soft.sum()).backward();
  EXPECT_TRUE(x.grad().cpu().equal(at::full({2, 2}, 4.0F)));
}

TEST_F(Devices, CostOnlyTheMemoryThatIsTouched) {
  const auto resident_kib = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  const int64_t before = resident_kib();
  const at::Tensor huge = at::empty({profile_.memory_bytes / 10 * 9},
                                    at::device(device_).dtype(at::kByte));
  EXPECT_EQ(huge.slice(0, -4).fill_(2).sum().item<int>(), 8);
  EXPECT_LT(resident_kib() - before, 100'000);
  EXPECT_THROW(at::empty_like(huge), c10::OutOfMemoryError);
}

TEST_F(Devices, PinMemoryInPowersOfTwo) {
  const at::Tensor pinned = at::ones({1000}).pin_memory();
  EXPECT_TRUE(pinned.is_pinned());
  EXPECT_TRUE(
      at::empty({1}, at::TensorOptions().pinned_memory(true)).is_pinned());
  EXPECT_FALSE(at::ones({1000}).is_pinned());
  EXPECT_EQ(machine_.pinned_bytes(), 4096 + 4);
}

TEST_F(Devices, FailOnCue) {
  ASSERT_OK(machine_.SetFaults({.fail_initialization = true}));
  EXPECT_ERROR(at::ones({1}, device_), "failed to initialize");
  ASSERT_OK(machine_.SetFaults({.fail_allocation = 2, .refuse_pinning = true}));
  const at::Tensor x = at::ones({1}, device_);
  EXPECT_THROW(x + 1, c10::OutOfMemoryError);
  EXPECT_EQ((x + 1).item<float>(), 2);
  EXPECT_ERROR(at::ones({1}).pin_memory(), "cannot pin");
  ASSERT_OK(
      machine_.SetFaults({.lose_device = machine_.device(), .lose_after = 1}));
  x.add_(1);
  EXPECT_ERROR(x.add_(1), "was lost");
  EXPECT_ERROR(x.cpu(), "was lost");
}

TEST_F(Devices, LetAKernelResizeAStorageThatAnotherArgumentShares) {
  // Once `first` is freed, freeing the buffer's block merges the two.
  at::Tensor first = at::empty({256}, device_);
  const at::Tensor buffer = at::ones({4}, device_);
  first.reset();
  at::Tensor out = buffer.slice(0, 4, 4);
  at::add_out(out, buffer, buffer);
  EXPECT_TRUE(out.is_alias_of(buffer));
  EXPECT_TRUE(buffer.as_strided({8}, {1}).cpu().equal(
      at::tensor({1.F, 1.F, 1.F, 1.F, 2.F, 2.F, 2.F, 2.F})));
}

TEST_F(Devices, DoNotWriteThroughALazyClone) {
  const at::Tensor original = at::ones({4}, device_);
  at::Tensor clone = original._lazy_clone();
  at::add_out(clone, clone, clone);
  EXPECT_EQ(clone.sum().item<float>(), 8);
  EXPECT_EQ(original.sum().item<float>(), 4);
}

TEST_F(Devices, ChangeNothingWhenAnOperatorRunsOutOfMemory) {
  const at::Tensor x = at::arange(8.F).view({4, 2}).to(device_);
  const at::Tensor mean = at::zeros({4}, device_).slice(0, 0, 4, 2);
  const at::Tensor variance = at::ones({2}, device_);
  for (const int result : {1, 2, 3}) {
    ASSERT_OK(machine_.SetFaults({.fail_allocation = result}));
    EXPECT_THROW(at::native_batch_norm(x, {}, {}, mean, variance,
                                       /*training=*/true, 0.5, 1e-5),
                 c10::OutOfMemoryError);
    EXPECT_EQ(mean.sum().item<float>(), 0);
    EXPECT_EQ(variance.sum().item<float>(), 2);
  }

  at::Tensor values = at::empty({0}, device_);
  at::Tensor indices = at::empty({0}, x.options().dtype(at::kLong));
  ASSERT_OK(machine_.SetFaults({.fail_allocation = 2}));
  EXPECT_THROW(at::sort_out(values, indices, x, /*stable=*/true),
               c10::OutOfMemoryError);
  EXPECT_EQ(values.numel(), 0);
  EXPECT_EQ(values.storage().nbytes(), 0);

  const at::Generator generator = at::globalContext().defaultGenerator(device_);
  const at::Tensor state = generator.get_state();
  // Older releases have no poisson on MPS.
  if (!device_.is_mps()) {
    ASSERT_OK(machine_.SetFaults({.fail_allocation = 1}));
    EXPECT_THROW(at::poisson(x), c10::OutOfMemoryError);
  }
  ASSERT_OK(machine_.SetFaults({.fail_allocation = 2}));
  EXPECT_THROW(at::native_dropout(x, 0.5, /*train=*/true),
               c10::OutOfMemoryError);
  EXPECT_TRUE(generator.get_state().equal(state));
}

TEST_F(Devices, DropoutKeepsItsShareAndScalesIt) {
  const at::Tensor x = at::full({10000}, 3.0, device_);
  for (const double probability : {0.0, 0.25, 1.0}) {
    const auto [result, mask] = at::native_dropout(x, probability, true);
    const int64_t kept = mask.sum().item<int64_t>();
    // Six standard deviations.
    EXPECT_NEAR(kept, 10000 * (1 - probability), probability == 0.25 ? 260 : 0);
    EXPECT_EQ(result.eq(0).sum().item<int64_t>(), 10000 - kept);
    EXPECT_TRUE(
        result.index({mask}).eq(3 / (1 - probability)).all().item<bool>());
  }
  EXPECT_FALSE(at::dropout(x, 0.5, true).equal(at::dropout(x, 0.5, true)));
  EXPECT_ERROR(at::native_dropout(x, 1.5, true), "between 0 and 1");
}

TEST(Machines, AreFreshEachTimeAndOneAtATime) {
  at::Tensor left_over;
  {
    const ScopedMachine machine;
    left_over = at::ones({1}, machine.torch_device());
    EXPECT_THAT(ScopedMachine::Create("cuda=1"), FailsWith("running already"));
  }
  EXPECT_ERROR(left_over + 1, "");
  {
    const ScopedMachine machine;
    EXPECT_THAT(machine.initialized_devices(), IsEmpty());
    EXPECT_ERROR(left_over + 1, "has ended");
  }
  if (c10::is_privateuse1_backend_registered()) {
    EXPECT_THAT(ScopedMachine::Create("xpu=1"),
                FailsWith("one test binary for each"));
    return;
  }
  // Autograd must cope with another vendor, and with more devices than before.
  const ScopedMachine mixed("xpu=20,cuda=1");
  const at::Tensor x = at::ones({1}, mixed.torch_device(19)).requires_grad_();
  (x * 3).sum().backward();
  EXPECT_EQ(x.grad().item<float>(), 3);
  EXPECT_TRUE(at::hasCUDA());
}

}  // namespace
}  // namespace accel::sim
