package parquet

import (
	"math/bits"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/memory"
)

// recycler is the writers' allocator. arrow-go grows a new buffer for each
// column of each row group, which would be most of a copy's garbage.
var recycler = new(allocator)

const minRecycledBytes = 32 << 10

// An allocator keeps the large buffers whose sizes are powers of two.
type allocator struct {
	pools [bits.UintSize]sync.Pool // of *[]byte, by the logarithm of their size
	fresh memory.GoAllocator
}

func (a *allocator) pool(size int) *sync.Pool {
	if size < minRecycledBytes || size > maxRowGroupBytes || bits.OnesCount(uint(size)) != 1 {
		return nil
	}
	return &a.pools[bits.TrailingZeros(uint(size))]
}

func (a *allocator) Allocate(size int) []byte {
	if pool := a.pool(size); pool != nil {
		if buffer, ok := pool.Get().(*[]byte); ok {
			clear(*buffer)
			return *buffer
		}
	}
	return a.fresh.Allocate(size)
}

func (a *allocator) Reallocate(size int, old []byte) []byte {
	if size <= cap(old) {
		return old[:size]
	}
	buffer := a.Allocate(size)
	copy(buffer, old)
	a.Free(old)
	return buffer
}

func (a *allocator) Free(buffer []byte) {
	if pool := a.pool(cap(buffer)); pool != nil {
		pool.Put(new(buffer[:cap(buffer)]))
	}
}
