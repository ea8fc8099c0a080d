// A profile as text and as JSON.
#include "ir/support/json.h"
#include "ir/support/text.h"
#include "verify/profile/profile.h"

namespace warpsmith {

WARPSMITH_JSON_FIELDS(Profile::Finding, analysis, kernel, evidence, remedy, share, file, line, code)
WARPSMITH_JSON_FIELDS(Profile::Kernel, name, launches, blocks, threads, registers, shared_bytes, spill_bytes, occupancy,
                      tensor_cores, microseconds)
WARPSMITH_JSON_FIELDS(Profile, device, bound, roofline_microseconds, microseconds, instruments, analyses, kernels,
                      findings, notes)

namespace {

std::string kernel_line(const Profile::Kernel& kernel) {
  std::string text = fmt::format("{}<<<{}, {}>>>", kernel.name, kernel.blocks, kernel.threads);
  if (kernel.launches > 1) text += fmt::format(" {} times", kernel.launches);
  text += kernel.registers > 0 ? fmt::format(": {} registers, ", kernel.registers) : ": ";
  text += fmt::format("{} bytes of shared memory", kernel.shared_bytes);
  if (kernel.occupancy > 0) text += fmt::format(", occupancy up to {:.0f}%", 100 * kernel.occupancy);
  if (kernel.tensor_cores) text += ", on tensor cores";
  if (kernel.microseconds) text += fmt::format(", {:.4g} us while counted", *kernel.microseconds);
  return text;
}

std::string finding_lines(const Profile::Finding& finding) {
  std::string text =
      fmt::format("{}{}, about {:.0f}% of the time\n  {}\n", finding.analysis,
                  finding.kernel.empty() ? "" : " in " + finding.kernel, 100 * finding.share, finding.evidence);
  if (finding.line > 0) text += fmt::format("  {}:{}: {}\n", finding.file, finding.line, finding.code);
  return text + fmt::format("  fix: {}\n", finding.remedy);
}

}  // namespace

std::string to_text(const Profile& profile) {
  std::string text = profile.bound.empty() ? "it has no roofline"
                                           : fmt::format("bound by {}; the roofline is {:.4g} us", profile.bound,
                                                         profile.roofline_microseconds);
  text += profile.microseconds ? fmt::format(", and it takes {:.4g} us on {}\n", *profile.microseconds, profile.device)
                               : ", and nothing was timed\n";
  for (const Profile::Kernel& kernel : profile.kernels) text += kernel_line(kernel) + "\n";
  for (const Profile::Finding& finding : profile.findings) text += "\n" + finding_lines(finding);
  if (profile.findings.empty()) text += "\nno finding\n";
  text += fmt::format("\nanalyses: {}\ninstruments: {}", join(profile.analyses), join(profile.instruments));
  for (const std::string& note : profile.notes) text += "\nnote: " + note;
  return text;
}

std::string to_json_text(const Profile& profile) {
  Json json = profile;
  json["version"] = Profile::kVersion;
  return one_line(json);
}

Profile parse_profile(std::string_view json) {
  return reading_json("this is no profile", [&] {
    const Json parsed = parse_json(json);
    if (parsed.at("version") > Profile::kVersion) fail("this profile is from a later version of warpsmith");
    return parsed.get<Profile>();
  });
}

}  // namespace warpsmith
