#include "apps/solve/elimination.h"

#include <algorithm>
#include <numeric>
#include <optional>

namespace warpsmith::solve {
namespace {

using Vertices = std::vector<int32_t>;

constexpr int kMostRounds = 2048;  // each may be a level, which has launches of its own

void sort_uniquely(Vertices& vertices) {
  std::ranges::sort(vertices);
  vertices.erase(std::unique(vertices.begin(), vertices.end()), vertices.end());
}

std::vector<Vertices> neighbours_within(const Vertices& clusters, const std::vector<Edge>& edges) {
  std::vector<Vertices> neighbours(clusters.size());
  for (const auto& [a, b] : edges) {
    if (a == b || clusters[a] != clusters[b]) continue;
    neighbours[a].push_back(b);
    neighbours[b].push_back(a);
  }
  std::ranges::for_each(neighbours, sort_uniquely);
  return neighbours;
}

/// Grows each breadth first from the lowest vertex that is left.
Vertices clusters_of(const std::vector<Vertices>& neighbours, size_t largest) {
  Vertices clusters(neighbours.size(), -1);
  for (int32_t seed = 0; seed < std::ssize(clusters); ++seed) {
    if (clusters[seed] >= 0) continue;
    Vertices members = {clusters[seed] = seed};
    for (size_t n = 0; n < members.size() && members.size() < largest; ++n) {
      for (const int32_t next : neighbours[members[n]]) {
        if (clusters[next] >= 0 || members.size() == largest) continue;
        clusters[next] = seed;
        members.push_back(next);
      }
    }
  }
  return clusters;
}

/// Each round takes vertices of about the least degree that are not neighbours, which keeps the tree shallow. It leaves
/// each vertex with the neighbours that it had when it was taken, and gives the order; nothing if that is too much.
std::optional<Vertices> by_minimum_degree(std::vector<Vertices>& neighbours, int64_t most_products) {
  Vertices left(neighbours.size()), order;
  std::iota(left.begin(), left.end(), 0);
  std::vector<int> touched(left.size(), -1);
  std::vector<bool> taken(left.size());
  const auto degree = [&](int32_t vertex) { return std::ssize(neighbours[vertex]); };
  const auto is_taken = [&](int32_t vertex) { return taken[vertex]; };
  for (int round = 0; !left.empty(); ++round) {
    if (round == kMostRounds) return std::nullopt;
    std::ranges::stable_sort(left, {}, degree);
    const int64_t highest = degree(left[0]) + 2 + degree(left[0]) / 8;
    for (const int32_t vertex : left) {
      if (touched[vertex] == round) continue;
      if (degree(vertex) > highest) break;
      if ((most_products -= degree(vertex) * (degree(vertex) + 1) / 2) < 0) return std::nullopt;
      taken[order.emplace_back(vertex)] = true;
      for (const int32_t other : neighbours[vertex]) {
        touched[other] = round;
        std::ranges::remove_copy(neighbours[vertex], std::back_inserter(neighbours[other]), other);
      }
    }
    std::erase_if(left, is_taken);
    for (const int32_t vertex : left) {
      if (touched[vertex] != round) continue;
      std::erase_if(neighbours[vertex], is_taken);
      sort_uniquely(neighbours[vertex]);
    }
  }
  return order;
}

void lay_out(const std::vector<Vertices>& later, Vertices order, Elimination& found) {
  Vertices heights(order.size());
  for (const int32_t vertex : order) {
    for (const int32_t other : later[vertex]) heights[other] = std::max(heights[other], heights[vertex] + 1);
  }
  std::ranges::stable_sort(order, {}, [&](int32_t vertex) { return heights[vertex]; });
  found.places.resize(order.size());
  for (int32_t place = 0; place < std::ssize(order); ++place) {
    found.places[order[place]] = place;
    if (heights[order[place]] == std::ssize(found.levels)) found.levels.push_back(place);
  }
  found.levels.push_back(static_cast<int32_t>(order.size()));
  for (const int32_t vertex : order) {
    found.columns.push_back(static_cast<int32_t>(found.rows.size()));
    found.rows.push_back(found.places[vertex]);
    for (const int32_t other : later[vertex]) found.rows.push_back(found.places[other]);
    std::sort(found.rows.begin() + found.columns.back(), found.rows.end());
  }
  found.columns.push_back(static_cast<int32_t>(found.rows.size()));
}

}  // namespace

int32_t Elimination::block(int32_t row, int32_t column) const {
  const auto first = rows.begin();
  return static_cast<int32_t>(std::lower_bound(first + columns[column], first + columns[column + 1], row) - first);
}

Elimination eliminate(int32_t vertices, const std::vector<Edge>& edges, int64_t most_products) {
  Elimination found{.clusters = Vertices(vertices)};
  const std::vector<Vertices> whole = neighbours_within(found.clusters, edges);
  for (size_t largest = vertices;; found.is_whole = false) {
    std::vector<Vertices> neighbours = found.is_whole ? whole : neighbours_within(found.clusters, edges);
    if (const std::optional<Vertices> order = by_minimum_degree(neighbours, most_products)) {
      lay_out(neighbours, *order, found);
      return found;
    }
    found.clusters = clusters_of(whole, largest = (largest + 2) / 3);
  }
}

}  // namespace warpsmith::solve
