#pragma once

#include <string>
#include <vector>

#include "bench/suite/metrics.h"

namespace warpsmith {

/// One HTML file that needs no other and runs no script. Every name, message and source in it is text.
std::string report_html(std::string_view title, const std::vector<Record>& records);

/// Safe between tags and inside double quotes.
std::string html_text(std::string_view text);

/// SVG, or a sentence that says why there is nothing to draw. A mark links to "#pN" for the problem's place N.
std::string roofline_plot(const std::vector<Attempts>& problems);
std::string speedup_plot(const std::vector<Attempts>& problems);

}  // namespace warpsmith
