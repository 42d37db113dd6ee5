#include "cc/table/row_store.h"

#include <gtest/gtest.h>

#include <limits>
#include <map>
#include <random>
#include <set>

#include "cc/table/row_scan.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using Values = std::map<int64_t, std::vector<float>>;

std::shared_ptr<RowStore> NewStore(const TableOptions& options, const Optimizer& optimizer = {},
                                   const proto::TableState& saved = {}) {
  EXPECT_OK(options.Validate());
  auto store = std::make_shared<RowStore>(options, saved);
  store->UseOptimizer(optimizer, 1);
  return store;
}

// With plain SGD it takes 1 from each number.
void Step(RowStore& store, const std::vector<int64_t>& ids, const Optimizer& optimizer = {}) {
  const std::vector<float> ones(ids.size() * store.options().width, 1);
  store.Update(optimizer, store.State().steps() + 1, 1, ids, ones.data());
}

std::vector<float> RowOf(const RowStore& store, int64_t id) {
  std::vector<float> row(store.options().width);
  store.Read({id}, row.data());
  return row;
}

std::vector<int64_t> Range(int64_t first, int64_t end) {
  std::vector<int64_t> ids;
  while (first < end) ids.push_back(first++);
  return ids;
}

void AddTo(Values& values, const proto::Rows& rows) {
  for (int i = 0, width = rows.values_size() / std::max(rows.ids_size(), 1); i < rows.ids_size();
       ++i)
    values[rows.ids(i)].assign(&rows.values()[i * width], &rows.values()[i * width] + width);
}

Values ValuesOf(const std::shared_ptr<RowStore>& store) {
  Values values;
  EXPECT_OK(StoreScan({{0, store}}, false).ForEach([&](const proto::Rows& rows) {
    AddTo(values, rows);
    return absl::OkStatus();
  }));
  return values;
}

TEST(RowStoreTest, ARowStartsFromTheSeedTheNameAndItsId) {
  const auto store = NewStore({"user", 3, /*seed=*/7, /*scale=*/0.5});
  // Stored tables depend on these.
  EXPECT_EQ(RowOf(*store, -2),
            (std::vector<float>{2323856 * 0x1p-24F, -5251387 * 0x1p-24F, 933591 * 0x1p-24F}));
  EXPECT_NE(RowOf(*store, -2), RowOf(*store, 2));
  EXPECT_NE(RowOf(*store, 2), RowOf(*NewStore({"item", 3, 7, 0.5}), 2));
  EXPECT_NE(RowOf(*store, 2), RowOf(*NewStore({"user", 3, 8, 0.5}), 2));
  double sum = 0;
  double squares = 0;
  for (int64_t id = 0; id < 10000; ++id) {
    for (const float each : RowOf(*store, id)) {
      ASSERT_LE(std::abs(each), 0.5);
      sum += each;
      squares += each * each;
    }
  }
  EXPECT_NEAR(sum / 30000, 0, 0.005);
  EXPECT_NEAR(squares / 30000, 0.25 / 3, 0.002);
  EXPECT_EQ(store->State().rows(), 0);
}

TEST(RowStoreTest, AdmitsAndEvictsAsAMapWould) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    std::mt19937_64 random(seed);
    const int64_t admit = 1 + static_cast<int64_t>(random() % 3);
    const int64_t age = std::vector<int64_t>{0, 1, 3, 16, 17, 40}[random() % 6];
    const TableOptions options{"t", 2, 0, /*scale=*/0, admit, age};
    auto store = NewStore(options);
    // By id: the steps that it has been in since it was last forgotten, and the last of them.
    std::map<int64_t, std::pair<int64_t, int64_t>> seen;
    for (int64_t step = 1; step <= 150; ++step) {
      std::set<int64_t> ids = {std::numeric_limits<int64_t>::min() + step % 2, 0};
      for (int i = 0; i < 40; ++i)
        ids.insert(static_cast<int64_t>(random() % (1 + random() % 2000)) << 33);
      Step(*store, {ids.begin(), ids.end()});
      for (const int64_t id : ids) seen[id] = {seen[id].first + 1, step};
      const int64_t cohort = (age + 15) / 16;
      Values expected;
      for (auto each = seen.begin(); each != seen.end();) {
        const auto [count, last] = each->second;
        const bool dies = age > 0 && step >= age && last < (step - age + 1) / cohort * cohort;
        if (!dies && count >= admit)
          expected[each->first].assign(2, static_cast<float>(admit - 1 - count));
        each = dies ? seen.erase(each) : std::next(each);
      }
      ASSERT_EQ(ValuesOf(store), expected) << "seed " << seed << ", step " << step;
      ASSERT_EQ(store->State().rows(), expected.size());
      ASSERT_EQ(store->State().counted(), seen.size() - expected.size());
      if (random() % 20 != 0) continue;
      StoreScan scan({{0, store}}, true);
      store = NewStore(options, {}, scan.tables()[0]);
      ASSERT_OK(scan.ForEach([&](const proto::Rows& rows) { return store->Load(rows); }));
    }
  }
}

TEST(RowStoreTest, ARowThatComesBackStartsAgainWithItsState) {
  const Optimizer adam{Adam{}};
  const TableOptions options{"t", 5, 0, 0.1, 1, /*evict_after=*/2};
  const auto store = NewStore(options, adam);
  for (int64_t step = 0; step < 30; ++step) Step(*store, Range(step * 500, step * 500 + 500), adam);
  const auto fresh = NewStore(options, adam, store->State());
  for (const auto& each : {store, fresh}) Step(*each, Range(0, 500), adam);
  for (const int64_t id : Range(0, 500)) ASSERT_EQ(RowOf(*store, id), RowOf(*fresh, id));
  // The memory of the dead is used again.
  EXPECT_LT(store->State().bytes(), 3 * 1000 * (5 * 3 * 4 + 40));
}

TEST(RowStoreTest, AtItsLimitItKeepsItsRowsAndRefusesNewOnesUntilEvictionMakesRoom) {
  constexpr uint64_t kLimit = 1 << 20;
  const auto store = NewStore({"t", 16, 0, 0, 1, /*evict_after=*/3, kLimit});
  Step(*store, Range(0, 1000));
  Step(*store, Range(0, 30000));
  const proto::TableState full = store->State();
  EXPECT_EQ(full.rows(), kLimit / 256 / (64 + 40) * 256);
  EXPECT_EQ(full.refused(), 30000 - full.rows());
  EXPECT_EQ(RowOf(*store, 999)[0], -2);
  EXPECT_EQ(RowOf(*store, 29999)[0], 0);
  for (int64_t step = 0; step < 12; ++step) {
    Step(*store, Range(100000 * (step / 4 + 1), 100000 * (step / 4 + 1) + 30000));
    ASSERT_LE(store->State().bytes(), kLimit);
  }
  EXPECT_EQ(RowOf(*store, 999)[0], 0);
  EXPECT_LT(RowOf(*store, 300000)[0], 0);
}

TEST(RowStoreTest, CountsHaveTheirShareOfTheLimit) {
  const auto store = NewStore({"t", 16, 0, 0, /*admit_after=*/2, 0, 1 << 20});
  Step(*store, Range(0, 100000));
  EXPECT_EQ(store->State().counted(), (1 << 20) / 256 / 8 / 40 * 256);
  Step(*store, Range(0, 100000));
  EXPECT_EQ(RowOf(*store, 0)[0], -1);
  EXPECT_LE(store->State().bytes(), 1 << 20);
}

TEST(RowStoreTest, GrowsByLittleAtATime) {
  const auto store = NewStore({"t", 64});
  for (int64_t step = 0; step < 100; ++step) {
    Step(*store, Range(step * 3000, step * 3000 + 3000));
    ASSERT_LE(store->State().bytes(), 1.16 * 256 * store->State().rows());
  }
  EXPECT_EQ(store->State().rows(), 300000);
}

TEST(RowStoreTest, AScanSeesOneMomentWhileStepsGoOn) {
  const Optimizer adagrad{Adagrad{}};
  const auto store = NewStore({"t", 100, 0, 0.1, 1, /*evict_after=*/2}, adagrad);
  Step(*store, Range(0, 6000), adagrad);
  Step(*store, Range(5000, 5100), adagrad);
  const Values before = ValuesOf(store);
  StoreScan all({{0, store}}, true);
  StoreScan changed({{0, store, /*since=*/1}}, true);
  ASSERT_GT(all.blocks(), 3);
  Values scanned;
  for (uint64_t block = 0; block < all.blocks(); ++block) {
    const auto first = static_cast<int64_t>(3000 * block);
    Step(*store, Range(first, first + 4000), adagrad);
    const proto::Rows rows = all.Block(block, false).value();
    if (block == 2) store->UseOptimizer({Adam{}}, 2), store->UseOptimizer(adagrad, 1);
    // A request may be repeated.
    EXPECT_EQ(all.Block(block, false)->SerializeAsString(), rows.SerializeAsString());
    for (int i = 0; i < rows.ids_size(); ++i) ASSERT_EQ(rows.state(i * 100), rows.stamps(i));
    AddTo(scanned, rows);
  }
  EXPECT_TRUE(scanned == before);
  EXPECT_EQ(changed.Block(0, false)->ids_size(), 100);
  EXPECT_THAT(all.Block(0, false), testing::IsInvalid("read already"));
}

TEST(RowStoreTest, RefusesRowsThatDoNotFitAndSettingsOutOfRange) {
  proto::Rows rows;
  rows.add_ids(1);
  rows.add_values(1);
  rows.add_stamps(0);
  EXPECT_THAT(NewStore({"t", 2})->Load(rows), testing::IsInvalid("table \"t\": some rows"));
  rows.set_stamps(0, 1);
  EXPECT_THAT(NewStore({"t", 1})->Load(rows), testing::IsInvalid("do not fit"));
  for (const auto& [options, cause] : std::vector<std::pair<TableOptions, std::string>>{
           {{"a.b", 1}, "name"},
           {{"t", 0}, "width"},
           {{"t", 1, 0, -1}, "scale"},
           {{"t", 1, 0, 1, 0}, "admit"},
           {{"t", 1, 0, 1, 1, -1}, "evict"},
           {{"t", 1, 0, 1, 1, 0, 1000}, "at least 1048576 bytes"}})
    EXPECT_THAT(options.Validate(), testing::IsInvalid(cause));
}

}  // namespace
}  // namespace gradwire
