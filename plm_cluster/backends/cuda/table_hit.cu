// The words of a hit of a screen of tables, which table_tiles.py reads.

enum HitWord {
  HIT_ROW,
  HIT_COLUMN,
  HIT_TRAIT,
  HIT_CASES,  // in each cell
  HIT_CONTROLS = HIT_CASES + CELLS,
  HIT_BOUND = HIT_CONTROLS + CELLS,  // a float32
  HIT_STATISTIC,                     // a float64, which is NaN until boost_fits.cu fills it
  HIT_GRADES = HIT_STATISTIC + 2,    // their sum in each cell. A hit of a screen with no grades ends before them.
  HIT_SPARE = HIT_GRADES + CELLS,    // keeps the next hit's float64 aligned
  GRADED_HIT_WORDS
};
