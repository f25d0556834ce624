package storage

import (
	"syscall"
	"unsafe"
)

// makeHuge is make for a large array that is read at random. Asking for huge
// pages spares it most misses of the processor's address cache.
func makeHuge[T any](length, capacity int) []T {
	const hugePageBytes = 2 << 20
	array := make([]T, length, capacity)
	if bytes := capacity * int(unsafe.Sizeof(array[0])); bytes >= hugePageBytes {
		memory := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(array))), bytes)
		_ = syscall.Madvise(memory, syscall.MADV_HUGEPAGE) // only advice
	}
	return array
}
