#include <sstream>
#include <unordered_set>

#include "absl/container/flat_hash_set.h"
#include "absl/flags/marshalling.h"
#include "absl/strings/str_cat.h"

#include "accel/base/text.h"
#include "accel/device/device.h"
#include "accel/device/spec.h"
#include "accel/testing/internal/status_matchers.h"

namespace accel {
namespace {

using enum DeviceType;
using ::testing::ElementsAre;
using ::testing::Field;

TEST(ParseDevice, ReadsWhatItPrints) {
  for (const DeviceType type : {kCuda, kXpu, kMps, kMlu, kMusa}) {
    for (const int index : {-1, 0, 1, 10, 127})
      EXPECT_THAT(ParseDevice(Device(type, index).ToString()),
                  IsOkAndHolds(Device(type, index)));
  }
  EXPECT_THAT(ParseDevice("cpu"), IsOkAndHolds(Device()));
  EXPECT_THAT(ParseDevice("cpu:0"), IsOkAndHolds(Device()));
}

TEST(ParseDevice, ForgivesTyping) {
  for (const char* text :
       {"CUDA:1", " cuda:1\r\n", "'cuda:1'", "“cuda:1”", "cuda : 1",
        "ｃｕｄａ：１", "\uFEFFcuda:1\u00A0", "rocm:1", "hip:1"}) {
    EXPECT_THAT(ParseDevice(text), IsOkAndHolds(Device(kCuda, 1))) << text;
  }
}

TEST(ParseDevice, NamesTheCauseAndTheFix) {
  for (const auto& [text, message] :
       std::vector<std::pair<std::string, std::string>>{
           {"", "no device type"},
           {"cdua:0", "did you mean \"cuda\"?"},
           {"gpu", "name a type"},
           {"1", "\"cuda:1\""},
           {"cuda1", "\"cuda:1\""},
           {"cuda:", "no index"},
           {"cuda:-1", "negative"},
           {"cuda:+1", "whole number"},
           {"cuda:1.5", "whole number"},
           {"cuda:01", "write \"cuda:1\""},
           {"cuda:128", "out of range"},
           {"cuda:256", "out of range"},
           {"cuda:18446744073709551616", "out of range"},
           {"cpu:3", "one CPU"}}) {
    EXPECT_THAT(ParseDevice(text), FailsWith(message));
    EXPECT_THAT(ParseDevice(text), FailsWith("\"" + text + "\""));
  }
}

TEST(Device, IsHashablePrintableAndAFlag) {
  const Device device(kXpu, 2);
  EXPECT_EQ((absl::flat_hash_set<Device>{device, device, Device(kXpu)}.size()),
            2);
  EXPECT_EQ(
      (std::unordered_set<Device>{device, device, Device(kCuda, 2)}.size()), 2);
  EXPECT_EQ(absl::StrCat(device), "xpu:2");
  EXPECT_EQ((std::ostringstream() << device).str(), "xpu:2");
  Device parsed;
  std::string error;
  EXPECT_TRUE(absl::ParseFlag(absl::UnparseFlag(device), &parsed, &error));
  EXPECT_FALSE(absl::ParseFlag("xpu:x", &parsed, &error));
  EXPECT_EQ(parsed, device);
  EXPECT_THAT(error, ::testing::HasSubstr("xpu:x"));
}

TEST(RegisterDeviceType, AddsAParsableType) {
  const DeviceType npu = RegisterDeviceType("npu").value();
  EXPECT_THAT(RegisterDeviceType("npu"), IsOkAndHolds(npu));
  EXPECT_THAT(ParseDevice("NPU:3"), IsOkAndHolds(Device(npu, 3)));
  for (const char* name : {"", "Npu", "a:b", "auto", "3d"})
    EXPECT_THAT(RegisterDeviceType(name), FailsWith("cannot name"));
}

TEST(ParseDeviceSpec, TakesWhatPeoplePaste) {
  for (const char* text :
       {"0,1,2", "0 - 2", "0–2", "['0', '1', '2']", "'0','1','2'",
        "\"[0, 1, 2]\"", "{0;1;2}", "０，１、２", "0\t1\r\n2\n", "cuda:0-2",
        "cuda:0,1,2", "[[0, 1-2]]", "00,+1,2,"}) {
    EXPECT_THAT(ParseDeviceSpec(text),
                IsOkAndHolds(Field(&DeviceSpec::indices, ElementsAre(0, 1, 2))))
        << text;
  }
}

TEST(ParseDeviceSpec, RefusesWhatIsUnclearOrTooLarge) {
  EXPECT_THAT(ParseDeviceSpec("0 -1"), FailsWith("negative index"));
  EXPECT_THAT(ParseDeviceSpec("[0,1"), FailsWith("matching pair"));
  EXPECT_THAT(ParseDeviceSpec("2-"), FailsWith("no end"));
  EXPECT_THAT(ParseDeviceSpec("cuda,cuda"), FailsWith("needs an index"));
  EXPECT_THAT(ParseDeviceSpec("0-4000000000"), FailsWith("out of range"));
  EXPECT_THAT(ParseDeviceSpec("4294967297"), FailsWith("above the limit"));
  EXPECT_THAT(ParseDeviceSpec("[[[[[[[[[0]]]]]]]]]"),
              FailsWith("nest more than 8"));
  EXPECT_THAT(ParseDeviceSpec(std::string(1 << 20, '1')),
              FailsWith("longer than 8192"));
}

TEST(Text, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(internal::Printable("a\x1b[2J\xff\xc2\x9b é"),
            "a\\x1b[2J\\xff\\xc2\\x9b é");
}

TEST(Text, ReadsSizes) {
  EXPECT_THAT(internal::ParseBytes("8GiB"), IsOkAndHolds(int64_t{8} << 30));
  EXPECT_THAT(internal::ParseBytes("1.5 mb"), IsOkAndHolds(1'500'000));
  for (const char* text :
       {"", "0", "-1", "GiB", "8 gibs", "1e99", "99999999TiB"})
    EXPECT_THAT(internal::ParseBytes(text), FailsWith("like 8GiB"));
}

}  // namespace
}  // namespace accel
