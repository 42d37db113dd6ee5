package dev.gradwire.bench;

import java.util.List;
import java.util.concurrent.Callable;

/** A named measurement, which gives a comparison for each of its peers. */
final class Case {
  final String name;
  final Callable<List<Comparison>> run;

  Case(String name, Callable<List<Comparison>> run) {
    this.name = name;
    this.run = run;
  }
}
