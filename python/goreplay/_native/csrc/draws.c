/* distinct: the numbers that `random.sample(range(population), count)` gives, from the same random bits.
 *
 * Python's own loop takes longer for a number than the engine takes to read its item.
 */
#include "bridge.h"

typedef struct {
    PyObject *getrandbits, *bytes;
    const unsigned char *next, *end;
} Words;

/* Each pick takes at least one word, so asking for one for each pick that is `left` never draws too many. */
static int next_word(Words *words, Py_ssize_t left, uint32_t *word) {
    if (words->next == words->end) {
        left = Py_MIN(left, 1 << 16);
        Py_CLEAR(words->bytes);
        PyObject *bits = PyObject_CallFunction(words->getrandbits, "n", 32 * left);
        words->bytes = bits ? PyObject_CallMethod(bits, "to_bytes", "ns", 4 * left, "little") : NULL;
        Py_XDECREF(bits);
        if (!words->bytes || !(words->next = (unsigned char *)PyBytes_AsString(words->bytes))) return -1;
        words->end = words->next + 4 * left;
    }
    const unsigned char *at = words->next;
    *word = at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24;
    words->next += 4;
    return 0;
}

/* Returns a number below a limit above 0, or -1 on an error. */
static int64_t below(Words *words, uint32_t limit, Py_ssize_t left) {
    uint32_t word;
    do {
        if (next_word(words, left, &word) < 0) return -1;
    } while ((word >>= __builtin_clz(limit)) >= limit);
    return word;
}

/* For a small population, each pick comes from those that are left. `swapped` starts as zeros. */
static int pick_by_swapping(Words *words, uint32_t population, int64_t *picks, Py_ssize_t count, uint32_t *swapped) {
    for (Py_ssize_t done = 0; done < count; done++) {
        uint32_t last = population - done - 1;
        int64_t at = below(words, last + 1, count - done);
        if (at < 0) return -1;
        picks[done] = swapped[at] ? swapped[at] - 1 : at;
        swapped[at] = swapped[last] ? swapped[last] : last + 1;
    }
    return 0;
}

/* For a large one, a pick that has been seen is drawn again. `seen` is a hash table of picks plus one. */
static int pick_by_retrying(Words *words, uint32_t population, int64_t *picks, Py_ssize_t count, uint32_t *seen, size_t slots) {
    for (Py_ssize_t done = 0; done < count;) {
        int64_t pick = below(words, population, count - done);
        if (pick < 0) return -1;
        size_t at = pick & (slots - 1);
        while (seen[at] && seen[at] != pick + 1) at = (at + 1) & (slots - 1);
        if (!seen[at]) seen[at] = (picks[done++] = pick) + 1;
    }
    return 0;
}

PyObject *distinct(PyObject *module, PyObject *const *args, Py_ssize_t given) {
    if (given != 3) return PyErr_Format(PyExc_TypeError, "distinct takes getrandbits, a population and a count");
    Py_ssize_t population = PyLong_AsSsize_t(args[1]), count = PyLong_AsSsize_t(args[2]);
    if (PyErr_Occurred() || count < 0 || count > population || population >= UINT32_MAX) return PyErr_Format(PyExc_ValueError, "cannot draw that");
    /* Python chooses its algorithm by how large a set of the picks would be. */
    Py_ssize_t slots = 4;
    while (slots < 3 * count) slots *= 4;
    int is_small = population <= 21 + (count > 5 ? slots : 0);
    Words words = {args[0]};
    uint32_t *table = PyMem_Calloc(is_small ? population : slots, sizeof *table);
    PyObject *picks = table ? PyByteArray_FromStringAndSize(NULL, count * sizeof(int64_t)) : PyErr_NoMemory();
    if (picks) {
        int64_t *into = (int64_t *)PyByteArray_AsString(picks);
        if ((is_small ? pick_by_swapping(&words, population, into, count, table) : pick_by_retrying(&words, population, into, count, table, slots)) < 0) Py_CLEAR(picks);
    }
    Py_XDECREF(words.bytes);
    PyMem_Free(table);
    return picks;
}
