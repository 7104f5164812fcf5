/* Recycles the memory of large outputs: fresh pages cost more than the copy that fills them.
 *
 * A Block goes back to its Pool when the last array or tensor on it dies. That happens in C because
 * a finalizer in Python would now and then swallow a KeyboardInterrupt. The GIL guards the pool.
 */
#include "bridge.h"

#define MAX_SPARES 32
#define MAX_SPARE_BYTES ((size_t)256 << 20)
#define SMALL_UNIT ((size_t)64 << 10)
/* The largest of any supported system. */
#define PAGE ((size_t)16 << 10)
/* A loop's variable keeps one step of a batch for a little longer than the rest. Such a block should
 * go back whole, so one is thinned only once its pool has lent this many others. */
#define TAKES_BEFORE_THINNING 6

typedef struct {
    void *start;
    size_t size;
} Mapping;

typedef struct {
    PyObject_HEAD
    Mapping spares[MAX_SPARES]; /* the oldest first */
    int spare_count, closed;
    size_t spare_bytes, takes;
    struct Block *thinning; /* the first of the blocks that have lost pieces whose pages are not yet freed */
} Pool;

typedef struct Block {
    PyObject_HEAD
    Pool *pool;
    Mapping mapping;
    Py_ssize_t length, piece_size;
    char *has_piece;            /* for each piece, whether it lives. NULL until the block is cut. */
    struct Block *next, **link; /* in the pool's `thinning`. `link` points at this block, or is NULL. */
    size_t listed_at;           /* the pool's `takes` */
    int is_thinned;
} Block;

/* One row of a Block. */
typedef struct {
    PyObject_HEAD
    Block *block;
    Py_ssize_t index;
} Piece;

static PyObject *block_type, *piece_type;

static void unlist(Block *block) {
    if (!block->link) return;
    if ((*block->link = block->next)) block->next->link = block->link;
    block->link = NULL;
}

/* Frees the pages that no living piece has a part of. */
static void thin(Block *block) {
    Py_ssize_t count = block->length / block->piece_size;
    avoid_huge_pages(block->mapping.start, block->mapping.size);
    block->is_thinned = 1;
    for (Py_ssize_t first = 0, end; first <= count; first = end + 1) {
        for (end = first; end < count && !block->has_piece[end];) end++;
        size_t start = (first * block->piece_size + PAGE - 1) / PAGE * PAGE;
        size_t stop = end == count ? block->mapping.size : end * block->piece_size / PAGE * PAGE;
        if (start < stop) drop_pages((char *)block->mapping.start + start, stop - start);
    }
    unlist(block);
}

/* Thins the blocks that have waited for so many takes. */
static void thin_older(Pool *pool, size_t takes) {
    for (Block *block = pool->thinning, *next; block; block = next) {
        next = block->next;
        if (pool->takes - block->listed_at >= takes) thin(block);
    }
}

static Mapping remove_spare(Pool *pool, int index) {
    Mapping mapping = pool->spares[index];
    pool->spare_count--;
    pool->spare_bytes -= mapping.size;
    for (int i = index; i < pool->spare_count; i++) pool->spares[i] = pool->spares[i + 1];
    return mapping;
}

static void unmap(Mapping mapping) { unmap_pages(mapping.start, mapping.size); }

static void give_back(Pool *pool, Mapping mapping) {
    if (pool->closed || mapping.size > MAX_SPARE_BYTES) {
        unmap(mapping);
        return;
    }
    while (pool->spare_count == MAX_SPARES || pool->spare_bytes + mapping.size > MAX_SPARE_BYTES) {
        unmap(remove_spare(pool, 0));
    }
    pool->spares[pool->spare_count++] = mapping;
    pool->spare_bytes += mapping.size;
}

static Mapping obtain(Pool *pool, size_t length) {
    size_t unit = length > HUGE_PAGE ? HUGE_PAGE : SMALL_UNIT;
    size_t size = (length / unit + 1) * unit;
    /* The newest spare is the likeliest to be in the cache. */
    for (int i = pool->spare_count - 1; i >= 0; i--) {
        if (pool->spares[i].size == size) return remove_spare(pool, i);
    }
    return (Mapping){map_pages(size), size};
}

static PyObject *pool_take(PyObject *self, PyObject *argument) {
    Pool *pool = (Pool *)self;
    Py_ssize_t length = PyLong_AsSsize_t(argument);
    if (length < 0) return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "negative size");
    pool->takes++;
    thin_older(pool, TAKES_BEFORE_THINNING);
    Mapping mapping = obtain(pool, length);
    if (!mapping.start) {
        return PyErr_Format(PyExc_MemoryError, "cannot allocate %zd bytes for a batch", length);
    }
    Block *block = (Block *)PyType_GenericAlloc((PyTypeObject *)block_type, 0);
    if (!block) {
        give_back(pool, mapping);
        return NULL;
    }
    block->pool = (Pool *)Py_NewRef(self);
    block->mapping = mapping;
    block->length = length;
    return (PyObject *)block;
}

static void drain(Pool *pool) {
    pool->closed = 1;
    thin_older(pool, 0);
    while (pool->spare_count > 0) unmap(remove_spare(pool, 0));
}

static PyObject *pool_close(PyObject *self, PyObject *unused) {
    drain((Pool *)self);
    Py_RETURN_NONE;
}

static void pool_dealloc(PyObject *self) {
    drain((Pool *)self);
    free_object(self);
}

static void block_dealloc(PyObject *self) {
    Block *block = (Block *)self;
    unlist(block);
    PyMem_Free(block->has_piece);
    if (block->is_thinned) {
        unmap(block->mapping);
    } else {
        give_back(block->pool, block->mapping);
    }
    Py_DECREF((PyObject *)block->pool);
    free_object(self);
}

static int block_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    Block *block = (Block *)self;
    return PyBuffer_FillInfo(view, self, block->mapping.start, block->length, 0, flags);
}

static PyObject *block_pieces(PyObject *self, PyObject *args) {
    Block *block = (Block *)self;
    Py_ssize_t count, size;
    if (!PyArg_ParseTuple(args, "nn", &count, &size)) return NULL;
    if (block->has_piece || size <= 0 || count * size != block->length) Py_RETURN_NONE;
    if (!(block->has_piece = PyMem_Calloc(count, 1))) return PyErr_NoMemory();
    block->piece_size = size;
    PyObject *pieces = list_of_nones(count);
    for (Py_ssize_t index = 0; pieces && index < count; index++) {
        Piece *piece = (Piece *)PyType_GenericAlloc((PyTypeObject *)piece_type, 0);
        if (piece) {
            piece->block = (Block *)Py_NewRef(self);
            block->has_piece[piece->index = index] = 1;
        }
        if (!piece || PyList_SetItem(pieces, index, (PyObject *)piece) < 0) Py_CLEAR(pieces);
    }
    return pieces;
}

static PyObject *block_rows(PyObject *self, PyObject *args) {
    PyObject *array;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "On", &array, &size)) return NULL;
    Array *whole = as_array(array);
    if (!whole || !whole->axes || whole->data != ((Block *)self)->mapping.start) Py_RETURN_NONE;
    PyObject *rows = PyObject_CallMethod(self, "pieces", "nn", whole->shape[0], size);
    for (Py_ssize_t at = 0; rows && rows != Py_None && at < whole->shape[0]; at++) {
        Array *row = new_array_on(PyList_GetItem(rows, at), whole->dtype, whole->axes - 1, whole->shape + 1);
        if (!row || PyList_SetItem(rows, at, (PyObject *)row) < 0) Py_CLEAR(rows);
    }
    return rows;
}

static void piece_dealloc(PyObject *self) {
    Block *block = ((Piece *)self)->block;
    Pool *pool = block->pool;
    block->has_piece[((Piece *)self)->index] = 0;
    if (!block->link) {
        if ((block->next = pool->thinning)) block->next->link = &block->next;
        *(block->link = &pool->thinning) = block;
        block->listed_at = pool->takes;
    }
    Py_DECREF((PyObject *)block);
    free_object(self);
}

static int piece_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    Block *block = ((Piece *)self)->block;
    return PyBuffer_FillInfo(view, self, (char *)block->mapping.start + ((Piece *)self)->index * block->piece_size, block->piece_size, 0, flags);
}

static PyMethodDef pool_methods[] = {
    {"take", pool_take, METH_O, NULL},
    {"close", pool_close, METH_NOARGS, NULL},
    {NULL},
};
static PyType_Slot pool_slots[] = {{Py_tp_methods, pool_methods}, {Py_tp_dealloc, pool_dealloc}, {0}};
static PyType_Spec pool_spec = {"goreplay._native._bridge.Pool", sizeof(Pool), 0, Py_TPFLAGS_DEFAULT, pool_slots};

static PyMethodDef block_methods[] = {{"pieces", block_pieces, METH_VARARGS, NULL}, {"rows", block_rows, METH_VARARGS, NULL}, {NULL}};
static PyType_Slot block_slots[] = {{Py_bf_getbuffer, block_get_buffer}, {Py_tp_methods, block_methods}, {Py_tp_dealloc, block_dealloc}, {0}};
static PyType_Spec block_spec = {
    "goreplay._native._bridge.Block", sizeof(Block), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, block_slots,
};

static PyType_Slot piece_slots[] = {{Py_bf_getbuffer, piece_get_buffer}, {Py_tp_dealloc, piece_dealloc}, {0}};
static PyType_Spec piece_spec = {
    "goreplay._native._bridge.Piece", sizeof(Piece), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, piece_slots,
};

int add_pool_type(PyObject *module) {
    if (!(block_type = PyType_FromSpec(&block_spec)) || !(piece_type = PyType_FromSpec(&piece_spec))) return -1;
    return PyModule_AddType(module, (PyTypeObject *)block_type) < 0 ? -1 : add_type(module, &pool_spec);
}
