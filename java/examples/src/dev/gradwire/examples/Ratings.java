package dev.gradwire.examples;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.dataset.ArrayDataset;
import java.io.IOException;
import java.util.List;
import java.util.stream.Collectors;

/**
 * 100,004 ratings of films from MovieLens (Harper and Konstan, 2015), as the R package dslabs has
 * them. GroupLens allows no commercial use of them. A fifth are for testing.
 */
public final class Ratings {
  private static final int MOST_GENRES = 10;

  /** Each has a user, a film, a rating and the film's genres. */
  private final List<String[]> records;

  /** The first time, it installs R and that package. */
  public Ratings() throws IOException, InterruptedException {
    String print =
        "write.table(dslabs::movielens[c('userId', 'movieId', 'rating', 'genres')],"
            + " sep = '|', quote = FALSE, row.names = FALSE, col.names = FALSE)";
    String text = Tools.run(Tools.install("ratings") + "/bin/Rscript", "-e", print);
    records = text.lines().map(line -> line.split("\\|")).collect(Collectors.toList());
  }

  /**
   * Returns the users, the films, their genres, a 1 for each genre that is not padding, and the
   * ratings.
   */
  public NDList arrays(NDManager manager, boolean forTraining) {
    List<String[]> chosen =
        records.stream()
            .filter(
                each ->
                    forTraining == ((Long.parseLong(each[0]) + Long.parseLong(each[1])) % 5 != 0))
            .collect(Collectors.toList());
    long[] users = new long[chosen.size()];
    long[] films = new long[chosen.size()];
    float[] ratings = new float[chosen.size()];
    long[] genres = new long[chosen.size() * MOST_GENRES];
    float[] present = new float[genres.length];
    for (int i = 0; i < chosen.size(); i++) {
      String[] fields = chosen.get(i);
      users[i] = Long.parseLong(fields[0]);
      films[i] = Long.parseLong(fields[1]);
      ratings[i] = Float.parseFloat(fields[2]);
      for (int genre = 0; genre < Math.min(fields.length - 3, MOST_GENRES); genre++) {
        // A table needs no vocabulary, so any hash of a name will do for its id.
        genres[i * MOST_GENRES + genre] = fields[3 + genre].hashCode();
        present[i * MOST_GENRES + genre] = 1;
      }
    }
    Shape bags = new Shape(chosen.size(), MOST_GENRES);
    return new NDList(
        manager.create(users),
        manager.create(films),
        manager.create(genres, bags),
        manager.create(present, bags),
        manager.create(ratings));
  }

  ArrayDataset dataset(NDManager manager, boolean forTraining, int batch) {
    NDList arrays = arrays(manager, forTraining);
    return new ArrayDataset.Builder()
        .setData(arrays.subNDList(0, 4).toArray(new NDArray[0]))
        .optLabels(arrays.get(4))
        .setSampling(batch, forTraining)
        .build();
  }
}
