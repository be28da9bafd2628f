#include "tracker.hpp"

#include <algorithm>
#include <cmath>

namespace graformer {
namespace {

constexpr double kMaxGap = 30;  // a track ends after this many frames unseen
constexpr double kGate = 1.5;   // the furthest a match may be, in radii of the person
// A crowd's near matches are made first, which leaves few people to search widely for.
constexpr double kNearGate = 0.2;
constexpr std::ptrdiff_t kCrowd = 8;
constexpr std::ptrdiff_t kNeighbours = 32;  // tracks considered on each side of a person, which keeps any crowd linear
constexpr double kCostPerFrameUnseen = 0.01;
constexpr double kVelocityGain = 0.3;
// A detector's id beyond this is a hash, and ours do not count on from it.
constexpr std::int64_t kHugeId = std::int64_t{1} << 62;

// Tracks are sorted along a slanted line, on which neither a row nor a queue of people piles up.
double along_line(double x, double y) { return 0.8 * x + 0.6 * y; }

bool is_waiting(const Tracker::Person& person) { return person.extent.radius_px > 0 && person.id < 0; }

template <typename Item, typename Condition>
void remove_where(std::vector<Item>& items, Condition condition) {
  items.erase(std::remove_if(items.begin(), items.end(), condition), items.end());
}

}  // namespace

void Tracker::update(std::vector<Person>& people) {
  frame_ += 1;
  keep_ids(people);
  expect_tracks();
  if (std::count_if(people.begin(), people.end(), is_waiting) > kCrowd) match(people, kNearGate);
  match(people, kGate);
  for (Person& person : people) {
    if (!is_waiting(person)) continue;
    person.id = next_id_++;
    tracks_.push_back(
        {person.id, person.left, frame_, person.extent.x_px, person.extent.y_px, person.extent.radius_px});
  }
}

// An id that is negative, or repeated on the same side, is none. A track of ours that has a kept id ends.
void Tracker::keep_ids(std::vector<Person>& people) {
  own_ids_.clear();
  for (const Person& person : people) {
    if (person.id >= 0) own_ids_.emplace_back(person.id, person.left);
  }
  std::sort(own_ids_.begin(), own_ids_.end());
  const auto is_kept = [&](std::int64_t id, bool left) {
    const auto [first, end] = std::equal_range(own_ids_.begin(), own_ids_.end(), std::pair(id, left));
    return end - first == 1;
  };
  for (Person& person : people) {
    person.has_own_id = is_kept(person.id, person.left);
    if (!person.has_own_id) person.id = -1;
    if (person.id < kHugeId) next_id_ = std::max(next_id_, person.id + 1);
  }
  remove_where(tracks_, [&](const Track& track) { return is_kept(track.id, false) || is_kept(track.id, true); });
}

void Tracker::expect_tracks() {
  remove_where(tracks_, [&](const Track& track) { return frame_ - track.frame > kMaxGap; });
  free_.clear();
  for (Track& track : tracks_) {
    const double gap = frame_ - track.frame;
    track.ahead_x = track.x + track.velocity_x * gap;
    track.ahead_y = track.y + track.velocity_y * gap;
    free_.emplace_back(along_line(track.ahead_x, track.ahead_y), free_.size());
  }
  std::sort(free_.begin(), free_.end());
}

// Takes the pairs within the gate, cheapest first.
void Tracker::match(std::vector<Person>& people, double gate) {
  candidates_.clear();
  for (std::size_t row = 0; row < people.size(); ++row) {
    if (is_waiting(people[row])) add_candidates(people[row], row, gate);
  }
  std::sort(candidates_.begin(), candidates_.end());
  for (const auto& [cost, row, rank] : candidates_) {
    Track& track = tracks_[free_[rank].second];
    if (people[row].id >= 0 || track.frame == frame_) continue;
    people[row].id = track.id;
    follow(track, people[row].extent);
  }
  remove_where(free_, [&](const auto& entry) { return tracks_[entry.second].frame == frame_; });
}

void Tracker::add_candidates(const Person& person, std::size_t row, double gate) {
  const double x = person.extent.x_px;
  const double y = person.extent.y_px;
  const double radius = person.extent.radius_px;
  const auto rank_at = [&](double along) {
    return std::lower_bound(free_.begin(), free_.end(), std::pair(along, std::size_t{0})) - free_.begin();
  };
  const double along = along_line(x, y);
  const double reach = 2 * gate * radius;
  std::ptrdiff_t first = rank_at(along - reach);
  std::ptrdiff_t end = rank_at(along + reach);
  if (end - first > kNeighbours) {
    first = std::max(first, rank_at(along) - kNeighbours);
    end = std::min(end, rank_at(along) + kNeighbours);
  }
  for (auto rank = static_cast<std::size_t>(first); rank < static_cast<std::size_t>(end); ++rank) {
    const Track& track = tracks_[free_[rank].second];
    const double distance = std::hypot(x - track.ahead_x, y - track.ahead_y) / std::max(radius, track.radius);
    if (distance >= gate || track.left != person.left) continue;
    const double cost = distance + std::abs(std::log(radius / track.radius)) / 2;
    if (cost < gate) candidates_.emplace_back(cost + kCostPerFrameUnseen * (frame_ - track.frame), row, rank);
  }
}

void Tracker::follow(Track& track, const Extent& extent) const {
  const double gain = kVelocityGain / (frame_ - track.frame);
  track.x = extent.x_px;
  track.y = extent.y_px;
  track.radius = extent.radius_px;
  track.velocity_x += gain * (track.x - track.ahead_x);
  track.velocity_y += gain * (track.y - track.ahead_y);
  track.frame = frame_;
}

}  // namespace graformer
