// Selection and placement, through the facade, on mocks of every vendor.
#include "absl/strings/str_join.h"

#include "accel/api/devices.h"
#include "accel/sim/machine/machine_spec.h"
#include "accel/testing/internal/status_matchers.h"
#include "accel/testing/mocks.h"
#include "accel/tests/cases.h"

namespace accel {
namespace {

using enum DeviceType;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Return;

struct Mocks {
  explicit Mocks(std::string_view spec, const Environment& environment = {})
      : registry(environment) {
    for (const DeviceType type : {kCpu, kCuda, kXpu, kMps, kMlu, kMusa})
      Add(MockBackend(type, type == kCpu ? 1 : 0));
    const auto vendors = sim::internal::ParseMachineSpec(spec).value();
    for (const auto& [profile, count] : vendors) {
      const MockBackend mock(profile.type, count, environment);
      ON_CALL(*mock.device, info)
          .WillByDefault(Return(BackendInfo{profile.type, profile.name}));
      Add(mock);
    }
  }

  void Add(const MockBackend& mock) {
    EXPECT_OK(mock.RegisterIn(registry));
    devices[mock.device->type()] = mock.device;
  }

  absl::StatusOr<std::string> Select(const DeviceRequest& request = {}) {
    return Names(SelectDevices(request, registry));
  }
  absl::StatusOr<std::string> Place(const WorkerOptions& options = {},
                                    const DeviceRequest& request = {}) {
    return Names(SelectWorkerDevices(request, options, registry));
  }

  absl::StatusOr<std::string> Names(
      const absl::StatusOr<Selection>& selection) {
    if (!selection.ok()) return selection.status();
    warnings = selection->warnings;
    return absl::StrJoin(selection->devices, " ");
  }

  Registry registry;
  std::map<DeviceType, std::shared_ptr<MockDeviceBackend>> devices;
  std::vector<std::string> warnings;
};

WorkerOptions Assigned(std::vector<std::string> ids) {
  return {.assigned = std::move(ids)};
}

TEST(Selection, GivesEachCasesAnswer) {
  for (const SelectionCase& row : SelectionCases()) {
    SCOPED_TRACE(row.machine + " " + row.accelerator + " " + row.devices);
    const auto selected =
        Mocks(row.machine).Select({row.accelerator, row.devices});
    if (row.error.empty()) {
      EXPECT_THAT(selected, IsOkAndHolds(row.selected));
    } else {
      EXPECT_THAT(selected, FailsWith(row.error));
    }
  }
}

TEST(Selection, FollowsThePreference) {
  EXPECT_THAT(Mocks("mps,musa,xpu,cuda").Select(), IsOkAndHolds("cuda:0"));
  EXPECT_THAT(Mocks("mps,mlu,xpu").Select(), IsOkAndHolds("xpu:0"));
  EXPECT_THAT(Mocks("mps,musa").Select(), IsOkAndHolds("musa:0"));
  EXPECT_THAT(Mocks("cuda=0").Select(), IsOkAndHolds("cpu"));
  EXPECT_THAT(Mocks("mps,cuda").Select({.preference = {kMps, kCuda}}),
              IsOkAndHolds("mps:0"));
  EXPECT_THAT(Mocks("cuda=0").Select({"gpu"}),
              FailsWith("no accelerator is available; cuda: "));
  EXPECT_THAT(Mocks("cuda").Select({"rocm"}), FailsWith("not a ROCm build"));
}

TEST(Selection, LetsTheEnvironmentReplaceOnlyAuto) {
  Mocks mocks("cuda=2,xpu=4",
              {{"ACCEL_ACCELERATOR", "xpu"}, {"ACCEL_DEVICES", "3,"}});
  EXPECT_THAT(mocks.Select(), IsOkAndHolds("xpu:3"));
  EXPECT_THAT(mocks.Select({"cuda", "1"}), IsOkAndHolds("cuda:0"));
  EXPECT_THAT(mocks.Select({"cuda"}), FailsWith("from ACCEL_DEVICES"));
}

TEST(Selection, RefusesASettingThatIsTooLongInsteadOfCuttingItShort) {
  const std::string padding(8192, ' ');
  EXPECT_THAT(SelectDevicesFrom({}, {}, {{"ACCEL_DEVICES", padding + "0,1"}}),
              FailsWith("longer than 8192"));
  EXPECT_THAT(SelectDevicesFrom({}, {"cpu" + padding + "junk"}, {}),
              FailsWith("longer than 8192"));
  EXPECT_THAT(ParseAssignedIds(padding + "0"), FailsWith("longer than 8192"));
}

TEST(Selection, AsksNoBackEndThatItNeedNot) {
  Mocks mocks("cuda=2");
  EXPECT_CALL(*mocks.devices[kCuda], availability).Times(0);
  EXPECT_CALL(*mocks.devices[kCuda], DeviceCount).Times(0);
  EXPECT_THAT(mocks.Select({"cpu"}), IsOkAndHolds("cpu"));
  EXPECT_THAT(mocks.Select({"cuda", "0,0"}), FailsWith("twice"));
}

TEST(Selection, WarnsWhenAutoPassesOverADevice) {
  Mocks mocks("cuda=2,mps", {{"CUDA_VISIBLE_DEVICES", "[0]"}});
  ON_CALL(*mocks.devices[kMps], availability)
      .WillByDefault(
          Return(Availability{Availability::State::kUnusable, "it is broken"}));
  EXPECT_THAT(mocks.Select(), IsOkAndHolds("cpu"));
  EXPECT_THAT(mocks.warnings,
              ElementsAre(HasSubstr("[0]"), HasSubstr("it is broken")));
}

struct Masked {
  std::string vendor;
  std::string variable;
};

class Placement : public ::testing::TestWithParam<Masked> {
 protected:
  static Mocks Machine(Environment::Variables variables,
                       const char* mask = nullptr) {
    if (mask != nullptr) variables[GetParam().variable] = mask;
    return Mocks(GetParam().vendor + "=8", Environment(std::move(variables)));
  }
  static auto Is(int index) {
    return IsOkAndHolds(GetParam().vendor + ":" + std::to_string(index));
  }
};

INSTANTIATE_TEST_SUITE_P(
    Vendors, Placement,
    ::testing::Values(Masked{"cuda", "CUDA_VISIBLE_DEVICES"},
                      Masked{"xpu", "ZE_AFFINITY_MASK"},
                      Masked{"mlu", "MLU_VISIBLE_DEVICES"},
                      Masked{"musa", "MUSA_VISIBLE_DEVICES"}),
    [](const auto& vendor) { return vendor.param.vendor; });

TEST_P(Placement, AssignedIdsArePositionsInTheMask) {
  EXPECT_THAT(Machine({}).Place(Assigned({"2"})), Is(2));
  EXPECT_THAT(Machine({{"LOCAL_RANK", "0"}}, "4,6").Place(Assigned({"6"})),
              Is(1));
  EXPECT_THAT(Machine({}).Place(Assigned({})), IsOkAndHolds("cpu"));
  EXPECT_THAT(Machine({}).Place(Assigned({"1", "1"})), FailsWith("twice"));
}

TEST_P(Placement, AnAbsentIdQuotesTheVariableItsValueAndTheId) {
  const auto placed = Machine({}, "4,6").Place(Assigned({"1"}));
  EXPECT_THAT(placed, FailsWith(GetParam().variable + "=\"4,6\""));
  EXPECT_THAT(placed, FailsWith("id \"1\""));
}

TEST_P(Placement, RanksComeFromEachLauncherInOrder) {
  EXPECT_THAT(Machine({}).Place(), Is(0));
  EXPECT_THAT(Machine({{"SLURM_LOCALID", "3"}}).Place(), Is(3));
  for (const char* mpi :
       {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
        "MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "PMIX_LOCAL_RANK",
        "PMI_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_RANK", "FLUX_TASK_LOCAL_ID",
        "HOROVOD_LOCAL_RANK"}) {
    EXPECT_THAT(Machine({{"SLURM_LOCALID", "3"}, {mpi, "2"}}).Place(), Is(2));
    EXPECT_THAT(Machine({{"LOCAL_RANK", "1"}, {mpi, "2"}}).Place(), Is(1));
  }
  EXPECT_THAT(Machine({{"LOCAL_RANK", "1"}}).Place({}, {.devices = "5,7"}),
              Is(7));
  EXPECT_THAT(Machine({{"LOCAL_RANK", "one"}}).Place(),
              FailsWith("LOCAL_RANK=\"one\""));
}

TEST_P(Placement, SeveralRanksWithNoLocalRankAreWarnedOf) {
  const std::vector<Environment::Variables> jobs = {
      {{"RANK", "0"}, {"WORLD_SIZE", "4"}},
      {{"PMIX_RANK", "3"}},
      // Slurm started only the daemon that started these ranks.
      {{"PMI_RANK", "3"}, {"SLURM_PROCID", "0"}, {"SLURM_LOCALID", "0"}}};
  for (const Environment::Variables& job : jobs) {
    Mocks mocks = Machine(job);
    EXPECT_THAT(mocks.Place(), Is(0));
    EXPECT_THAT(mocks.warnings, ElementsAre(HasSubstr("no local rank")));
    Mocks bound = Machine(job, "5");
    EXPECT_THAT(bound.Place(), Is(0));
    EXPECT_THAT(bound.warnings, IsEmpty());
  }
  Mocks alone = Machine({{"RANK", "high"}, {"WORLD_SIZE", "1"}});
  EXPECT_THAT(alone.Place(), Is(0));
  EXPECT_THAT(alone.warnings, IsEmpty());
}

TEST_P(Placement, OneDeviceForEachTaskIsBinding) {
  for (int rank = 0; rank < 8; ++rank) {
    Mocks slurm = Machine({{"SLURM_LOCALID", std::to_string(rank)}},
                          std::to_string(rank).c_str());
    EXPECT_THAT(slurm.Place(), Is(0));
    EXPECT_THAT(slurm.warnings, IsEmpty());
  }
  Mocks torchrun = Machine({{"LOCAL_RANK", "3"}}, "5");
  EXPECT_THAT(torchrun.Place(), Is(0));
  EXPECT_THAT(torchrun.warnings, ElementsAre(HasSubstr("may be sharing")));
}

TEST_P(Placement, ARankPastTheCountFailsUnlessSharing) {
  Mocks mocks = Machine({{"LOCAL_RANK", "3"}}, "4,6");
  EXPECT_THAT(
      mocks.Place(),
      FailsWith("rank 3 (from LOCAL_RANK) has no device: 2 selected with " +
                GetParam().variable));
  EXPECT_THAT(mocks.Place({.share = true}), Is(1));
}

TEST(PlacementById, IdsAreStrings) {
  EXPECT_THAT(Mocks("cuda=2", {{"CUDA_VISIBLE_DEVICES", "MIG-aa,MIG-bb"}})
                  .Place(Assigned({"MIG-bb"})),
              IsOkAndHolds("cuda:1"));
  EXPECT_THAT(Mocks("cuda=2", {{"CUDA_VISIBLE_DEVICES", "MIG-aa,MIG-bb"}})
                  .Place(Assigned({"MIG-b"})),
              IsOkAndHolds("cuda:1"));
  Mocks mocks("cuda=4",
              {{"CUDA_VISIBLE_DEVICES", "GPU-00000003,GPU-00000001"}});
  EXPECT_THAT(mocks.Place(Assigned({"GPU-00000001-0000", "GPU-00000003"})),
              IsOkAndHolds("cuda:1 cuda:0"));
  EXPECT_THAT(mocks.Place(Assigned({"GPU-0"})), FailsWith("matches several"));
  EXPECT_THAT(ParseAssignedIds("['MIG-a', 'MIG-b']"),
              IsOkAndHolds(ElementsAre("MIG-a", "MIG-b")));
}

TEST(PlacementOnRocm, IdsAreThoseOfTheInnerMask) {
  const Environment environment = {{"ROCR_VISIBLE_DEVICES", "6,7"},
                                   {"HIP_VISIBLE_DEVICES", "1,0"}};
  Mocks mocks("rocm=2", environment);
  ON_CALL(*mocks.devices[kCuda], visibility)
      .WillByDefault(Return(ResolveMask(MaskDialect::kRocm, environment)));
  EXPECT_THAT(mocks.Place(Assigned({"0"})), IsOkAndHolds("cuda:1"));
}

TEST(PlacementOnOneDevice, MpsIsSharedOnlyWhenAskedAndTheCpuAlways) {
  Mocks mocks("mps", {{"LOCAL_RANK", "1"}});
  EXPECT_THAT(mocks.Place(), FailsWith("1 selected with no mask"));
  EXPECT_THAT(mocks.Place({.share = true}), IsOkAndHolds("mps:0"));
  EXPECT_THAT(mocks.Place({}, {"cpu"}), IsOkAndHolds("cpu"));
  EXPECT_THAT(mocks.Place(Assigned({"0"}), {"cpu"}),
              FailsWith("were assigned, but the cpu"));
}

}  // namespace
}  // namespace accel
