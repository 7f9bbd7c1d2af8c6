#include "accel/sim/launch/run_results.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "accel/base/text.h"

namespace accel::internal {
namespace {

// Processes that have a hazard between the same two lines have the same one.
std::string IdentityOf(const Json& hazard) {
  return Json::array({hazard["kind"], hazard["suppressed"],
                      hazard["first"]["operator"], hazard["first"]["location"],
                      hazard["second"]["operator"],
                      hazard["second"]["location"]})
      .dump();
}

std::string Count(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string UnmatchedLines(
    absl::Span<const sim::internal::Suppression* const> unmatched) {
  // Most lines of a file that many projects share match nothing.
  constexpr size_t kMostQuoted = 3;
  if (unmatched.size() > kMostQuoted)
    return absl::StrCat("simulate: the suppressions on lines ",
                        absl::StrJoin(unmatched, ", ",
                                      [](std::string* list, const auto* each) {
                                        absl::StrAppend(list, each->line);
                                      }),
                        " matched nothing\n");
  std::string lines;
  for (const sim::internal::Suppression* each : unmatched)
    absl::StrAppend(&lines, "simulate: the suppression on line ", each->line,
                    " matched nothing: ", each->text, "\n");
  return lines;
}

std::string SummaryLine(const Json& hazard,
                        const std::set<std::string>& programs) {
  const auto count = hazard["count"].get<int64_t>();
  const auto describe = [](const Json& access) {
    return absl::StrCat(access["operator"].get<std::string>(), " at ",
                        access["location"].get<std::string>());
  };
  return Printable(absl::StrCat(
      hazard["kind"].get<std::string>(), " in ", absl::StrJoin(programs, ", "),
      count > 1 ? ", " + Count(count, "time") : "", ": ",
      describe(hazard["first"]), ", then ", describe(hazard["second"])));
}

std::string SummaryLine(const Json& substitution) {
  const auto count = substitution["count"].get<int64_t>();
  const Json& by = substitution["by"];
  return Printable(
      absl::StrCat(by.is_null() ? "refused " : "replaced ",
                   substitution["what"].get<std::string>(),
                   by.is_null() ? "" : " by " + by.get<std::string>(),
                   count > 1 ? ", " + Count(count, "time") + ", first" : ",",
                   " at ", substitution["location"].get<std::string>()));
}

// Ranks that made a context on one device at one line share a line here.
std::string SummaryLines(const std::set<StrayContext>& contexts) {
  std::map<std::string, std::vector<int>> ranks_by_place;
  for (const auto& [device, owner, location, rank] : contexts)
    ranks_by_place[absl::StrCat(device, ", which is rank ", owner,
                                "'s device, at ", Printable(location))]
        .push_back(rank);
  std::string text;
  for (const auto& [place, ranks] : ranks_by_place)
    absl::StrAppend(&text, "simulate: ", ranks.size() > 1 ? "ranks " : "rank ",
                    absl::StrJoin(ranks, ", "), ranks.size() > 1 ? " each" : "",
                    " made a context on ", place, "\n");
  return text;
}

int64_t SumOfBytes(const Json& lines) {
  int64_t sum = 0;
  for (const Json& line : lines) sum += line["bytes"].get<int64_t>();
  return sum;
}

void AddCount(Json& total, const Json& more) {
  total["count"] = total["count"].get<int64_t>() + more["count"].get<int64_t>();
}

// The hazards of which the pytest plug-in has recorded that.
std::set<Json> IdsOf(const std::vector<Json>& records, const char* outcome) {
  std::set<Json> ids;
  for (const Json& record : records) {
    if (record.contains(outcome)) ids.insert(record[outcome]);
  }
  return ids;
}

std::string WhyNothingRan(const RunHeader& header,
                          const sim::internal::Machine& machine,
                          const std::set<std::string>& causes, int status) {
  if (!causes.empty()) return absl::StrJoin(causes, "; ");
  if (header.Has(Verdict::kUnserved) || header.Has(Verdict::kFailure))
    return "the program could not be simulated, as is said above";
  if (!header.Has(Verdict::kLoaded))
    return "no process loaded LibTorch or called CUDA";
  std::vector<std::string> vendors;
  for (const auto& driver : machine.drivers())
    vendors.push_back(
        absl::StrCat(driver->profile().name, "=", driver->physical_count()));
  return absl::StrCat(
      "the program ",
      status == 0 ? "kept to the CPU" : "failed before it used a device",
      "; the machine has ", absl::StrJoin(vendors, ","),
      ", and no other vendor");
}

}  // namespace

RunResults::RunResults(const RunFile& file,
                       const sim::internal::Machine& machine, int status) {
  const std::vector<Json> records = file.Records();
  const std::set<Json> expected = IdsOf(records, "expected");
  const std::set<Json> shown = IdsOf(records, "shown");
  std::set<std::string> causes;
  // By the device and the size of the peak, since each process has its own.
  std::map<std::pair<std::string, int64_t>, Json> peak_lines;
  for (const Json& record : records) {
    if (record.contains("no_devices")) {
      causes.insert(record["no_devices"].get<std::string>());
    } else if (record.contains("notice")) {
      notices_.insert(record["notice"].get<std::string>());
    } else if (record.contains("traced_process")) {
      traced_processes_.push_back(record["traced_process"].get<int>());
    } else if (record.contains("peak_of")) {
      peak_lines[{record["peak_of"].get<std::string>(),
                  record["bytes"].get<int64_t>()}] = record["lines"];
    } else if (record.contains("substitution")) {
      AddSubstitution(record);
    } else if (record.contains("watcher")) {
      const bool is_expected = expected.contains(record["id"]);
      const bool is_unshown = !is_expected && !shown.contains(record["id"]);
      if (is_unshown) unshown_ += record["report"].get<std::string>();
      AddHazard(record, is_unshown || (!is_expected && status == 0));
    } else if (record.contains("hazard")) {
      AddHazard(record, record.contains("program"));
    }
  }

  stray_contexts_ = FindStrayContexts(records);
  int64_t operators = 0;
  const sim::internal::DeviceUsage* usage = file.header().usage.data();
  for (const auto& driver : machine.drivers()) {
    for (int i = 0; i < driver->physical_count(); ++i, ++usage) {
      operators += usage->operators;
      const std::string name = Device(driver->profile().type, i).ToString();
      const int64_t share = usage->largest_share_bytes;
      devices_.push_back(
          {{"physical_device", name},
           {"operators", usage->operators.load()},
           {"peak_allocated_bytes", usage->peak_allocated_bytes.load()},
           {"peak_reserved_bytes", usage->peak_reserved_bytes.load()},
           {"peak_used_bytes", usage->peak_used_bytes.load()},
           {"memory_bytes", driver->memory_bytes()},
           {"peak_allocations",
            share == 0 ? Json::array() : peak_lines[{name, share}]}});
    }
  }
  if (operators == 0)
    why_nothing_ran_ = WhyNothingRan(file.header(), machine, causes, status);
}

void RunResults::AddHazard(const Json& record, bool fails) {
  const Json& hazard = record["hazard"];
  const auto [position, is_new] =
      positions_.try_emplace(IdentityOf(hazard), entries_.size());
  Entry& entry = is_new ? entries_.emplace_back(Entry{hazard})
                        : entries_[position->second];
  if (!is_new) AddCount(entry.hazard, hazard);
  if (fails) entry.programs.insert(record["program"].get<std::string>());
  for (const Json& line : record["suppressed_by"])
    matched_lines_.insert(line.get<int>());
}

void RunResults::AddSubstitution(const Json& record) {
  has_dropped_work_ |= record["drops_work"].get<bool>();
  const Json& added = record["substitution"];
  for (Json& known : substitutions_) {
    if (known["what"] == added["what"] && known["by"] == added["by"])
      return AddCount(known, added);
  }
  substitutions_.push_back(added);
}

bool RunResults::has_hazard() const {
  return std::ranges::any_of(
      entries_, [](const Entry& entry) { return !entry.programs.empty(); });
}

std::string RunResults::Summary(
    absl::Span<const sim::internal::Suppression> suppressions) const {
  std::string summary = unshown_;
  for (const std::string& notice : notices_)
    absl::StrAppend(&summary, "simulate: ", notice, "\n");
  summary += SummaryLines(stray_contexts_);
  if (!substitutions_.empty())
    absl::StrAppend(&summary, "simulate: ",
                    Count(std::ssize(substitutions_), "substitution"), "\n");
  for (const Json& substitution : substitutions_)
    absl::StrAppend(&summary, "  ", SummaryLine(substitution), "\n");
  if (has_dropped_work_)
    summary += "simulate: device work was refused, so the run cannot pass\n";
  std::vector<const sim::internal::Suppression*> unmatched;
  std::string matched;
  for (const sim::internal::Suppression& each : suppressions) {
    if (matched_lines_.contains(each.line)) {
      absl::StrAppend(&matched, "  by line ", each.line, ": ", each.text,
                      each.reason.empty() ? "" : "  # ", each.reason, "\n");
    } else {
      unmatched.push_back(&each);
    }
  }
  summary += UnmatchedLines(unmatched);
  int64_t suppressed = 0;
  std::vector<std::string> lines;
  for (const auto& [hazard, programs] : entries_) {
    suppressed += hazard["suppressed"].get<bool>() ? 1 : 0;
    if (!programs.empty()) lines.push_back(SummaryLine(hazard, programs));
  }
  if (suppressed > 0)
    absl::StrAppend(&summary, "simulate: ", Count(suppressed, "hazard"),
                    " suppressed\n", matched);
  if (!lines.empty())
    absl::StrAppend(&summary, "simulate: ", Count(std::ssize(lines), "hazard"),
                    "\n  ", absl::StrJoin(lines, "\n  "), "\n");
  return summary;
}

std::string RunResults::Peaks() const {
  constexpr size_t kMostLines = 5;
  const auto size = [](const Json& bytes) {
    return FormatBytes(bytes.get<int64_t>());
  };
  std::string text;
  const Json* previous = nullptr;
  for (const Json& device : devices_) {
    if (device["peak_reserved_bytes"] == 0) continue;
    absl::StrAppend(&text,
                    "simulate: ", device["physical_device"].get<std::string>(),
                    " peaked at ", size(device["peak_allocated_bytes"]),
                    " allocated and ", size(device["peak_reserved_bytes"]),
                    " reserved, of ", size(device["memory_bytes"]), "\n");
    if (device["peak_used_bytes"] > device["peak_reserved_bytes"])
      absl::StrAppend(&text, "  with contexts and NCCL's buffers, ",
                      size(device["peak_used_bytes"]), " was in use\n");
    const Json& lines = device["peak_allocations"];
    if (!lines.is_null() && SumOfBytes(lines) < device["peak_allocated_bytes"])
      absl::StrAppend(&text, "  processes shared it, and the largest had ",
                      size(SumOfBytes(lines)), "\n");
    if (lines.is_null()) {
      text += "  its process ended abruptly, so the lines are not known\n";
    } else if (previous != nullptr && lines == *previous) {
      text += "  at the same lines\n";
    } else {
      for (size_t i = 0; i < std::min(lines.size(), kMostLines); ++i)
        absl::StrAppend(&text, "  ", size(lines[i]["bytes"]), " at ",
                        Printable(lines[i]["location"].get<std::string>()),
                        "\n");
    }
    previous = &lines;
  }
  if (text.empty()) return text;
  return text +
         "simulate: a peak leaves out some scratch memory, such as cuDNN's\n";
}

std::string RunResults::Report() const {
  Json hazards = Json::array();
  for (const Entry& entry : entries_) hazards.push_back(entry.hazard);
  const Json report = {{"schema", 1},
                       {"hazards", hazards},
                       {"substitutions", substitutions_},
                       {"devices", devices_}};
  return report.dump(2, ' ', /*ensure_ascii=*/true) + "\n";
}

}  // namespace accel::internal
