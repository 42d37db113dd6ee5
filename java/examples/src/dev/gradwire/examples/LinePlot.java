package dev.gradwire.examples;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;

/** A chart of a few named curves over rounds, as SVG. */
final class LinePlot {
  private static final List<String> COLOURS =
      List.of("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00");
  private static final int LEFT = 60;
  private static final int TOP = 40;
  private static final int WIDTH = 480;
  private static final int HEIGHT = 300;
  private static final int TICKS = 4;

  private final StringBuilder svg = new StringBuilder();

  private LinePlot() {}

  /** Each curve maps rounds to values. The texts must need no escaping. */
  static String of(String title, Map<String, TreeMap<Integer, Double>> curves) {
    int rounds = curves.values().stream().mapToInt(TreeMap::lastKey).max().orElseThrow();
    double highest =
        curves.values().stream()
            .flatMap(each -> each.values().stream())
            .filter(Double::isFinite)
            .reduce(1.0, Math::max);
    double top = Math.ceil(highest / 20) * 20;
    LinePlot plot = new LinePlot();
    plot.add(
        "<svg xmlns='http://www.w3.org/2000/svg' width='660' height='390' font-family='sans-serif'"
            + " font-size='13'>");
    plot.add(
        "<rect width='660' height='390' fill='white'/><text x='%d' y='24' font-size='15'>%s</text>",
        LEFT, title);
    for (int tick = 0; tick <= TICKS; tick++) {
      int y = TOP + HEIGHT - HEIGHT * tick / TICKS;
      plot.add(
          "<path d='M%d %dh%d' stroke='#ddd'/><text x='%d' y='%d' text-anchor='end'>%.0f</text>",
          LEFT, y, WIDTH, LEFT - 8, y + 4, top * tick / TICKS);
      int round = rounds * tick / TICKS;
      plot.add(
          "<text x='%d' y='%d' text-anchor='middle'>%d</text>",
          LEFT + WIDTH * round / rounds, TOP + HEIGHT + 18, round);
    }
    plot.add(
        "<text x='%d' y='%d' text-anchor='middle'>rounds</text>",
        LEFT + WIDTH / 2, TOP + HEIGHT + 38);
    int line = 0;
    for (Map.Entry<String, TreeMap<Integer, Double>> curve : curves.entrySet()) {
      String colour = COLOURS.get(line++ % COLOURS.size());
      plot.add("<polyline fill='none' stroke-width='2' stroke='%s' points='", colour);
      curve
          .getValue()
          .forEach(
              (round, value) ->
                  plot.add(
                      "%d,%.1f",
                      LEFT + WIDTH * round / rounds,
                      TOP + HEIGHT * (Double.isFinite(value) ? 1 - value / top : 0)));
      plot.add(
          "'/><text x='%d' y='%d' fill='%s'>%s</text>",
          LEFT + WIDTH + 14, TOP + 20 * line, colour, curve.getKey());
    }
    return plot.svg + "</svg>\n";
  }

  private void add(String format, Object... values) {
    svg.append(String.format(Locale.ROOT, format, values)).append('\n');
  }
}
