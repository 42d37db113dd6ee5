#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_ROWS_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_ROWS_H_

#include <string>
#include <vector>

#include "tools/bench/training/federated_trial.h"

namespace gradwire::bench {

// What tuning chooses.
struct Tuning {
  // The learning rate and the server's optimizer, as in Trial::settings.
  std::string settings;
  // Whether the row's masks are used, or none.
  bool masks = true;
};

// A row of the tables in docs/federated-accuracy.md.
struct Row {
  // Returns `trial` with those choices made.
  Trial With(const Tuning& tuning) const;

  std::string name;
  Trial trial;
  // What did best on the seed 0.
  Tuning best;
};

std::vector<Row> AllRows();

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_FEDERATED_ROWS_H_
