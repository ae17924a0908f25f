// Make a pair's table of cases and controls from its counts and its markers' tallies, for tables.cu.
//
// Macros: WIDE 1 is for 65,536 samples and more; with fewer, a cell's cases and total share a register. GRADED 1 says
// that the samples differ in their chances of being a case.
// Precision: the tables are exact.

// The `Chances` of backends/tiles.py. Only a GRADED screen has the arrays, of which grades.cu makes the last two.
struct Chances {
  const int* sums;   // of the grades in each two bit planes: [own plane][visitor's plane][row][column]
  const int4* rows;  // each marker's sums of grades, over 0, 1 and 2 copies and its missing calls
  const int4* columns;
  int n_rows;
  int n_columns;
  float least;
  float step;
};

// Some of the samples that are called at both markers, by their copies.
struct Cells {
  float n[3][3];
  float row[3];
  float column[3];
  float total;
};

struct Table {
  Cells cases;
  Cells all;
  Cells controls;
  float4 row_cases;  // the row's own tallies
  float4 row_all;
  int grades[3][3];      // their sums
  float expected[3][3];  // cases, from the samples' chances
};

enum Samples { CASES, EVERYONE };  // the two sets of counts, and of tallies

__device__ __forceinline__ float high_half(int word) {
  float value;
  asm("{.reg .u16 low, high; mov.b32 {low, high}, %1; cvt.rn.f32.u16 %0, high;}" : "=f"(value) : "r"(word));
  return value;
}

// A choice between registers, which cannot be indexed.
template <class Value>
__device__ __forceinline__ Value either(bool is_second, const Value& first, const Value& second) {
  return is_second ? second : first;
}

// Fill a table's cells of no copy by subtraction, given the other four cells and the margins.
template <class Number>
__device__ __forceinline__ void fill_no_copy(Number (&cells)[3][3], const Number (&row)[3], const Number (&column)[3]) {
#pragma unroll
  for (int copies = 1; copies < 3; copies++) {
    cells[copies][0] = row[copies] - cells[copies][1] - cells[copies][2];
    cells[0][copies] = column[copies] - cells[1][copies] - cells[2][copies];
  }
  cells[0][0] = row[0] - cells[0][1] - cells[0][2];
}

// A thread's four pairs of one unit. Of a pair's number, bit 1 picks the row and bit 0 the column.
struct Four {
  int counts[1 + WIDE][P][UNIT_COUNTS];  // unless WIDE, the cases are in the high halves and everyone in the low
  unsigned low_bits_whole;               // the bits of LOW_BITS_WHOLE
  float4 rows[2][2];                     // tallies, for each row and each set of samples
  float4 columns[2][2];
  float least_chance;
  float chance_step;
#if GRADED
  int2 both_grades[2][P][P];  // for each row, and two columns
  int4 row_grades[2];
  int4 column_grades[2];
#endif

  // A pair's cases, or all its samples, that are in the row's plane p and in the column's plane q.
  __device__ float both(int pair, int samples, int p, int q) const {
    const int* four = counts[WIDE * samples][p] + 4 * q;
    const int count = either(pair & 2, either(pair & 1, four[0], four[1]), either(pair & 1, four[2], four[3]));
    if (WIDE) return count;
    // The two ways use different parts of the multiprocessor.
    if (samples == CASES) return high_half(count);
    return __int_as_float(__byte_perm(count, low_bits_whole, 0x7610)) - LOW_BITS_WHOLE;
  }

#if GRADED
  // Fetch the sums of grades of the rows i and i + 8, and the columns j and j + 1. j is even.
  __device__ void load_grades(const Chances& chances, int i, int j) {
    const size_t plane_size = (size_t)chances.n_rows * chances.n_columns;
#pragma unroll
    for (int second = 0; second < 2; second++) {
      row_grades[second] = __ldg(chances.rows + i + 8 * second);
      column_grades[second] = __ldg(chances.columns + j + second);
      const int* sums = chances.sums + (size_t)(i + 8 * second) * chances.n_columns + j;
#pragma unroll
      for (int planes = 0; planes < P * P; planes++) {
        both_grades[second][planes % P][planes / P] = __ldg((const int2*)(sums + planes * plane_size));
      }
    }
  }

  // The sum of the grades in each of a pair's nine cells.
  __device__ void complete_grades(int pair, int (&sum)[3][3]) const {
    const int4 a = either(pair & 2, row_grades[0], row_grades[1]);
    const int4 b = either(pair & 1, column_grades[0], column_grades[1]);
    const auto in_both = [&](int p, int q) {
      const int2 two = either(pair & 2, both_grades[0][p][q], both_grades[1][p][q]);
      return either(pair & 1, two.x, two.y);
    };
    int row[3] = {a.x, a.y, a.z};
    int column[3] = {b.x, b.y, b.z};
#if PLANES == 3
    row[0] -= b.w - in_both(0, 2) - in_both(1, 2) - in_both(2, 2);
#pragma unroll
    for (int plane = 0; plane < 2; plane++) {
      row[1 + plane] -= in_both(plane, 2);
      column[1 + plane] -= in_both(2, plane);
    }
#endif
#pragma unroll
    for (int planes = 0; planes < 4; planes++) sum[1 + planes / 2][1 + planes % 2] = in_both(planes / 2, planes % 2);
    fill_no_copy(sum, row, column);
  }
#endif

  __device__ Table table(int pair) const {
    Table table;
    table.row_cases = either(pair & 2, rows[0][CASES], rows[1][CASES]);
    table.row_all = either(pair & 2, rows[0][EVERYONE], rows[1][EVERYONE]);
#pragma unroll
    for (int samples = CASES; samples < 2; samples++) {
      const float4 a = either(pair & 2, rows[0][samples], rows[1][samples]);
      const float4 b = either(pair & 1, columns[0][samples], columns[1][samples]);
      auto& [n, row, column, total] = samples == EVERYONE ? table.all : table.cases;
#pragma unroll
      for (int copies = 0; copies < 3; copies++) {
        row[copies] = at(a, copies);
        column[copies] = at(b, copies);
      }
      total = a.x + a.y + a.z;
#if PLANES == 3
      // Take out the samples that are missing at the other marker.
#pragma unroll
      for (int plane = 0; plane < 2; plane++) {
        row[1 + plane] -= both(pair, samples, plane, 2);
        column[1 + plane] -= both(pair, samples, 2, plane);
      }
      total -= b.w - both(pair, samples, 2, 2);
      row[0] = total - row[1] - row[2];
      column[0] = total - column[1] - column[2];
#endif
#pragma unroll
      for (int planes = 0; planes < 4; planes++) {
        n[1 + planes / 2][1 + planes % 2] = both(pair, samples, planes / 2, planes % 2);
      }
      fill_no_copy(n, row, column);
    }

#pragma unroll
    for (int i = 0; i < 3; i++) {
      table.controls.row[i] = table.all.row[i] - table.cases.row[i];
      table.controls.column[i] = table.all.column[i] - table.cases.column[i];
#pragma unroll
      for (int j = 0; j < 3; j++) table.controls.n[i][j] = table.all.n[i][j] - table.cases.n[i][j];
    }
    table.controls.total = table.all.total - table.cases.total;

#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      table.expected[cell / 3][cell % 3] = least_chance * table.all.n[cell / 3][cell % 3];
    }
#if GRADED
    complete_grades(pair, table.grades);
#pragma unroll
    for (int cell = 0; cell < CELLS; cell++) {
      table.expected[cell / 3][cell % 3] += chance_step * table.grades[cell / 3][cell % 3];
    }
#endif
    return table;
  }
};
