// What the merge learns about each image, in two hash tables that both devices fill the same way.
//
// A region is the pixels that will share a label: one stuff class, or one instance. A pair is the pixels of one thing
// class in one instance. Whenever a pair's count grows, its region keeps the largest count so far with that pair's
// class. So each region ends with its most frequent class, and no pass over the pairs is needed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/primitives/atomics.h"
#include "kernels/segmentation/panoptic/bounding_box.h"
#include "kernels/segmentation/panoptic/faults.h"

namespace aftermath::panoptic {

// A region's key is a stuff class plus one, or an instance id with this bit set. Zero marks an empty slot.
inline constexpr uint32_t kThingBit = 0x80000000U;

// A class in the high word, and a region's key in the low word.
using PairKey = Word64;
inline constexpr uint32_t kPairKeyBits = 32 + kClassBits;

AFTERMATH_HD PairKey StuffKey(uint32_t label) { return PairKey{label} << 32 | (label + 1); }
AFTERMATH_HD PairKey ThingKey(uint32_t label, uint32_t instance) { return PairKey{label} << 32 | kThingBit | instance; }
AFTERMATH_HD uint32_t ClassOf(PairKey key) { return static_cast<uint32_t>(key >> 32) & kMaxClass; }
AFTERMATH_HD uint32_t RegionOf(PairKey key) { return static_cast<uint32_t>(key); }
AFTERMATH_HD bool IsThing(PairKey key) { return (key & kThingBit) != 0; }

struct alignas(16) Region {
  uint32_t key;
  uint32_t area;
  // The largest count of one class, and in the low bits that class inverted, so that the lowest wins a tie.
  Word64 vote;
};

struct alignas(16) Pair {
  PairKey key;
  uint32_t area;
};

// How many entries one image has, or has room for, in each table.
struct EntryCounts {
  uint32_t regions;
  uint32_t pairs;
};

// Which classes from kDefaultVoidLabel up occur anywhere in the batch. Zero stands for none.
struct HighClasses {
  uint32_t default_void;
  uint32_t highest;
};

// Indices into Tables::regions and Tables::pairs.
struct Slots {
  uint32_t region;
  uint32_t pair;
};

struct Tables {
  EntryCounts capacity;  // An image with more entries is left incomplete.
  EntryCounts slots;     // The size of each image's tables, which is more than the capacity.
  uint32_t salt;         // Keeps a caller from choosing keys that collide. No result depends on it.

  bool ids_per_class;

  // These five lie together in `zeroed_bytes`, which are all zero when a run starts.
  EntryCounts* entry_counts;
  HighClasses* high_classes;
  Region* regions;
  Pair* pairs;
  BoundingBox* boxes;  // Parallel to `regions`. Null unless segments are wanted.
  size_t zeroed_bytes;

  uint32_t* used_slots;  // [images, capacity.regions]: the slot of each region, in no order.

  // Whether an image is past its capacity. The answer may lag behind other threads.
  [[nodiscard]] AFTERMATH_HD bool Overflows(uint32_t image) const {
    const EntryCounts count{ReadFirstAtomic::LoadCached(entry_counts[image].regions),
                            ReadFirstAtomic::LoadCached(entry_counts[image].pairs)};
    return count.regions > capacity.regions || count.pairs > capacity.pairs;
  }

  // Where the search for a pair starts.
  [[nodiscard]] const Pair* HomeSlot(uint32_t image, PairKey key) const {
    const Search<Pair> pair = PairSearch(image, key);
    return pair.table + pair.slot;
  }

  // The key of a pair's region. With ids_per_class each pair is an instance of its own, known by the pair's slot.
  [[nodiscard]] AFTERMATH_HD uint32_t RegionKey(PairKey key, uint32_t pair_slot) const {
    return ids_per_class && IsThing(key) ? kThingBit | pair_slot : RegionOf(key);
  }

  // The reverse: kThingBit above the id that a thing region has in the instance map.
  [[nodiscard]] AFTERMATH_HD uint32_t InstanceOf(const Region& region) const {
    return ids_per_class ? RegionOf(pairs[region.key & kMaxInstance].key) : region.key;
  }

  // Finds or makes a key's entries.
  template <class Access>
  [[nodiscard]] AFTERMATH_HD Slots Locate(uint32_t image, PairKey key) const {
    const bool thing = IsThing(key);
    const bool keyed_by_pair = thing && ids_per_class;
    Search<Region> region = RegionSearch(image, RegionOf(key));
    Search<Pair> pair = PairSearch(image, key);
    // Where it can, this has both first probes in flight before it waits for either.
    if (!keyed_by_pair) region.template Probe<Access>();
    if (thing) pair.template Probe<Access>();

    EntryCounts& count = entry_counts[image];
    const bool new_pair = thing && pair.template Finish<Access>(count.pairs, capacity.pairs);
    if (new_pair) Access::Increment(count.pairs);
    if (keyed_by_pair) {
      region = RegionSearch(image, RegionKey(key, image * slots.pairs + pair.slot));
      region.template Probe<Access>();
    }
    const bool new_region = region.template Finish<Access>(count.regions, capacity.regions);
    if ((new_pair || new_region) && ClassOf(key) >= kDefaultVoidLabel) {
      Access::StoreMax(ClassOf(key) == kDefaultVoidLabel ? high_classes->default_void : high_classes->highest,
                       ClassOf(key));
    }
    const Slots found{image * slots.regions + region.slot, image * slots.pairs + pair.slot};
    if (new_region) {
      const uint32_t place = Access::Increment(count.regions);
      if (place < capacity.regions) used_slots[size_t{image} * capacity.regions + place] = found.region;
    }
    return found;
  }

  // Adds `area` pixels within `box` to the entries that Locate has found.
  template <class Access>
  AFTERMATH_HD void Count(const Slots& at, PairKey key, uint32_t area, const BoundingBox& box) const {
    Region& region = regions[at.region];
    if (IsThing(key)) {
      const uint32_t votes = Access::Add(pairs[at.pair].area, area);
      Access::StoreMax(region.vote, Word64{votes} << kClassBits | (kMaxClass - ClassOf(key)));
    }
    if (!IsThing(key) || boxes != nullptr) Access::Add(region.area, area);
    if (boxes != nullptr) boxes[at.region].Include<Access>(box);
  }

 private:
  static AFTERMATH_HD uint32_t Mix(uint32_t value) {
    value *= 0x9e3779b1U;
    return (value ^ value >> 15) * 0x85ebca6bU;
  }

  // Linear probing in one image's table.
  template <class Entry>
  struct Search {
    using Key = decltype(Entry::key);
    static constexpr uint32_t kProbesBetweenChecks = 16;

    Entry* table;
    uint32_t size;
    Key key;
    uint32_t hash;
    uint32_t slot = static_cast<uint32_t>(Word64{hash} * size >> 32);
    Key held = 0;

    template <class Access>
    AFTERMATH_HD void Probe() {
      held = Access::StoreIfZero(table[slot].key, key);
    }

    // Probes on until the key is found or inserted, and returns whether it is new. A full table would never end the
    // search, so once the image is past its capacity this gives up at some other key's slot.
    template <class Access>
    AFTERMATH_HD bool Finish(uint32_t& entries, uint32_t max_entries) {
      for (uint32_t probes = 1; held != 0 && held != key; ++probes) {
        if (probes % kProbesBetweenChecks == 0 && Access::Load(entries) > max_entries) return false;
        slot = slot + 1 == size ? 0 : slot + 1;
        Probe<Access>();
      }
      return held == 0;
    }
  };

  [[nodiscard]] AFTERMATH_HD Search<Region> RegionSearch(uint32_t image, uint32_t key) const {
    return {regions + size_t{image} * slots.regions, slots.regions, key, Mix(key ^ salt)};
  }

  [[nodiscard]] AFTERMATH_HD Search<Pair> PairSearch(uint32_t image, PairKey key) const {
    return {pairs + size_t{image} * slots.pairs, slots.pairs, key, Mix(Mix(RegionOf(key) ^ salt) + ClassOf(key))};
  }
};

}  // namespace aftermath::panoptic
