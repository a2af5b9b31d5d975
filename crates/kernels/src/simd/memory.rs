//! Hints to the allocator and the operating system. The hints affect only speed and memory use.

/// Configures glibc malloc to use `mmap` for large allocations, which can then be resized in place and are unmapped
/// when freed. By default, freeing a block raises the `mmap` threshold to as much as 32 MiB, so resident memory remains
/// at its peak.
pub fn configure_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the `mallopt` calls only set allocator thresholds.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 2 * crate::threads::count_cores() as i32);
    }
}

/// Requests huge pages for the aligned subrange of `byte_count` bytes at `start`, to reduce TLB misses on random row
/// access. Unsuitable for short-lived allocations: a virtual machine is slow to reacquire huge pages released to its
/// host.
pub(crate) fn advise_huge_pages(start: *mut u8, byte_count: usize) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let alignment_offset = start.align_offset(HUGE_PAGE_BYTES);
    #[cfg(target_os = "linux")]
    if byte_count >= alignment_offset + HUGE_PAGE_BYTES {
        // SAFETY: the range is within the allocation's bounds, and `MADV_HUGEPAGE` does not modify its contents.
        unsafe {
            libc::madvise(
                start.add(alignment_offset).cast(),
                (byte_count - alignment_offset) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
                libc::MADV_HUGEPAGE,
            )
        };
    }
}
