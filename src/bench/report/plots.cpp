#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "bench/report/report.h"

namespace warpsmith {
namespace {

constexpr std::string_view kNothingTimed = "<p class=quiet>Nothing was timed; times come only from a GPU.</p>";

/// Maps values to pixels by their logarithm, and holds the rest at its ends.
struct LogScale {
  double low;
  double high;
  double from;
  double to;

  double operator()(double value) const {
    return from + (to - from) * std::log(std::clamp(value, low, high) / low) / std::log(high / low);
  }
};

std::string line(std::string_view kind, double x1, double y1, double x2, double y2) {
  return fmt::format("<line class={} x1={:.1f} y1={:.1f} x2={:.1f} y2={:.1f} />", kind, x1, y1, x2, y2);
}

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format("<text x={:.1f} y={:.1f} text-anchor={}>{}</text>", x, y, anchor, html_text(text));
}

std::string linked(size_t place, std::string_view tip, std::string_view marks) {
  return fmt::format("<a href=\"#p{}\"><title>{}</title>{}</a>", place, html_text(tip), marks);
}

/// It keeps the end, which tells names apart, and cuts between characters.
std::string shortened(std::string_view name, size_t most) {
  if (name.size() <= most) return std::string(name);
  const auto boundary = [&](size_t at) {
    while (at > 0 && (name[at] & 0xc0) == 0x80) --at;
    return at;
  };
  return fmt::format("{}…{}", name.substr(0, boundary(most / 2)), name.substr(boundary(name.size() - most / 2)));
}

}  // namespace

std::string roofline_plot(const std::vector<Attempts>& problems) {
  // Both axes are relative to the peak for the problem's own type, so that one roof serves all types.
  const LogScale x{1e-3, 1e3, 210, 940};
  const LogScale y{1e-4, 2, 380, 10};
  constexpr double kStripLeft = 70;
  constexpr double kStripRight = 180;
  std::string marks;
  for (size_t n = 0; n < problems.size(); ++n) {
    const Record& best = problems[n].best();
    if (!best.accepted() || !best.microseconds || !best.roofline || !(best.roofline->memory_microseconds > 0)) continue;
    const auto [memory, compute] = *best.roofline;
    const double intensity = compute / memory;
    const bool in_strip = !(intensity >= x.low);
    const double spread = std::fmod(0.618 * static_cast<double>(n), 1.0);
    marks += linked(n, fmt::format("{}: {:.0f}% of the roofline", best.problem, 100 * best.roofline_share),
                    fmt::format("<circle cx={:.1f} cy={:.1f} r=4 />",
                                in_strip ? kStripLeft + 8 + spread * (kStripRight - kStripLeft - 16) : x(intensity),
                                y((in_strip ? memory : compute) / *best.microseconds)));
  }
  if (marks.empty()) return std::string(kNothingTimed);

  std::string frame;
  for (int power = -4; power <= 0; ++power) {
    const double share = std::pow(10, power);
    frame += line("grid", kStripLeft, y(share), kStripRight, y(share)) + line("grid", x.from, y(share), x.to, y(share));
    frame += label(kStripLeft - 8, y(share) + 4, "end", fmt::format("{:g}%", 100 * share));
  }
  for (int power = -3; power <= 3; ++power) {
    const double intensity = std::pow(10, power);
    frame += line("grid", x(intensity), y.from, x(intensity), y.to);
    frame += label(x(intensity), y.from + 18, "middle", fmt::format("{:g}", intensity));
  }
  frame += line("roof", kStripLeft, y(1), kStripRight, y(1)) + line("roof", x.from, y(x.low), x(1), y(1)) +
           line("roof", x(1), y(1), x.to, y(1));
  frame += label((kStripLeft + kStripRight) / 2, y.from + 18, "middle", "no GEMMs:");
  frame += label((kStripLeft + kStripRight) / 2, y.from + 38, "middle", "share of bandwidth");
  frame += label(x(1), y.from + 38, "middle", "share of peak arithmetic, by operations a byte (1 is the ridge)");
  return fmt::format("<svg viewBox=\"0 0 960 425\" role=img aria-label=\"Roofline\">{}{}</svg>", frame, marks);
}

std::string speedup_plot(const std::vector<Attempts>& problems) {
  constexpr double kRow = 16;
  constexpr double kTop = 24;
  const LogScale x{1.0 / 16, 64, 340, 900};
  std::vector<std::pair<const Record::Speedup*, size_t>> rows;
  for (size_t n = 0; n < problems.size(); ++n) {
    const Record& best = problems[n].best();
    if (best.accepted() && best.speedup_over("eager") != nullptr) rows.emplace_back(best.speedup_over("eager"), n);
  }
  if (rows.empty()) return std::string(kNothingTimed);
  std::ranges::stable_sort(rows, std::greater{}, [](const auto& row) { return row.first->ratio; });

  const double bottom = kTop + kRow * static_cast<double>(rows.size());
  std::string body;
  for (int power = -4; power <= 6; ++power) {
    const double ratio = std::ldexp(1, power);
    body += line(power == 0 ? "roof" : "grid", x(ratio), kTop - 4, x(ratio), bottom);
    body += label(x(ratio), 12, "middle", power < 0 ? fmt::format("1/{:g}", 1 / ratio) : fmt::format("{:g}x", ratio));
  }
  double top = kTop;
  for (const auto& [eager, place] : rows) {
    const Record& best = problems[place].best();
    std::string tip = fmt::format("{}: {:.2f}x eager", best.problem, eager->ratio);
    std::string marks = label(x.from - 10, top + 11, "end", shortened(best.problem, 42));
    marks += fmt::format("<rect class={} x={:.1f} y={:.1f} width={:.1f} height=11 />", name_of(eager->standing),
                         std::min(x(1), x(eager->ratio)), top + 2, std::max(std::fabs(x(eager->ratio) - x(1)), 1.0));
    marks += label(955, top + 11, "end", fmt::format("{:.2f}x", eager->ratio));
    if (const Record::Speedup* compiled = best.speedup_over("compile")) {
      marks += line("tick", x(compiled->ratio), top, x(compiled->ratio), top + 15);
      tip += fmt::format(", {:.2f}x torch.compile", compiled->ratio);
    }
    body += linked(place, tip, marks);
    top += kRow;
  }
  return fmt::format(
      "<p class=quiet>A bar is the speed-up over eager PyTorch, and a tick the speed-up over torch.compile.</p>"
      "<svg viewBox=\"0 0 960 {:.0f}\" role=img aria-label=\"Speed-ups\">{}</svg>",
      bottom + 4, body);
}

}  // namespace warpsmith
