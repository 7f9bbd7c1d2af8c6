#include "accel/sim/machine/trace.h"

#include <cerrno>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "accel/base/text.h"

namespace accel::sim::internal {
namespace {

using Json = nlohmann::json;

double Microseconds(int64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1000;
}

std::string Event(std::string_view phase, std::string_view name, int lane,
                  int64_t time, Json more) {
  more.update({{"ph", phase},
               {"name", name},
               {"pid", 1},
               {"tid", lane - Trace::kHostLane + 1},
               {"ts", Microseconds(time)}});
  return more.dump(-1, ' ', /*ensure_ascii=*/true,
                   Json::error_handler_t::replace);
}

}  // namespace

void Trace::NameLane(int lane, std::string name) {
  events_.push_back(Event("M", "thread_name", lane, 0,
                          {{"args", {{"name", std::move(name)}}}}));
}

void Trace::Slice(int lane, std::string_view name, std::string_view category,
                  int64_t start, int64_t end) {
  events_.push_back(
      Event("X", name, lane, start,
            {{"cat", category}, {"dur", Microseconds(end - start)}}));
}

// An arrow starts inside the slice that ends at `from_time`, and ends at the
// next slice.
void Trace::Arrow(int from_lane, int64_t from_time, int to_lane,
                  int64_t to_time) {
  const Json flow = {{"cat", "wait"}, {"id", ++arrows_}};
  events_.push_back(Event("s", "wait", from_lane, from_time - 1, flow));
  events_.push_back(Event("f", "wait", to_lane, to_time, flow));
}

void Trace::Memory(std::string_view device, int64_t time, int64_t allocated,
                   int64_t reserved) {
  events_.push_back(
      Event("C", absl::StrCat(device, " memory"), kHostLane, time,
            {{"args", {{"allocated", allocated}, {"reserved", reserved}}}}));
}

void Trace::Hazard(int lane, int64_t time,
                   std::shared_ptr<const UnresolvedHazard> hazard) {
  hazards_.push_back({lane, time, std::move(hazard)});
}

absl::Status Trace::Write(const std::string& path) const {
  std::ofstream file(path);
  file << "{\"traceEvents\": [\n"
       << Event("M", "process_name", kHostLane, 0,
                {{"args",
                  {{"name", "accel simulator (virtual time: a model)"}}}});
  for (const std::string& event : events_) file << ",\n" << event;
  for (const auto& [lane, time, unresolved] : hazards_) {
    const sim::Hazard hazard = unresolved->Resolve();
    const std::string report = (std::ostringstream() << hazard).str();
    file << ",\n"
         << Event("i", absl::StrCat("hazard: ", HazardKindName(hazard.kind)),
                  lane, time,
                  {{"cat", "hazard"},
                   {"s", "t"},
                   {"args", {{"report", report}}}});
  }
  file << "\n]}\n";
  file.close();
  return file ? absl::OkStatus()
              : absl::ErrnoToStatus(errno, "cannot write the trace to " +
                                               accel::internal::Quote(path));
}

}  // namespace accel::sim::internal
