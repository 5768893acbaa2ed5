// RUN: sparse-attn-opt %s --tile-allocate --split-input-file --verify-diagnostics

// expected-error @below {{needs a module with the attribute tile.arch}}
tile.kernel "k" warps 4 blocks "1" {
}

// -----

module attributes {tile.arch = "sm_80"} {
  tile.kernel "k" warps 4 blocks "1" {
    // expected-error @below {{must pass tile-assign-layouts first}}
    %b = tile.alloc 1 : !tile.buffer<64, 64, bf16>
  }
}

// -----

module attributes {tile.arch = "sm_89"} {
  // expected-error @below {{needs 131072 bytes of shared memory, but sm_89 has 101376}}
  tile.kernel "k" warps 4 blocks "1" {
    %b = tile.alloc 16 layout swizzled : !tile.buffer<64, 64, bf16>
  }
}

// -----

module attributes {tile.arch = "sm_80"} {
  tile.kernel "k" warps 4 blocks "1" {
    // expected-error @below {{needs a role that commits and a role that releases}}
    %c = tile.channel 2
  }
}

// -----

module attributes {tile.arch = "sm_80"} {
  tile.kernel "k" warps 4 blocks "1" {
    %i = tile.id block
    %c = tile.channel 2
    tile.role "r" warps 4 registers 128 {
      // expected-error @below {{ times, but another commit}}
      tile.commit %c[%i]
      tile.commit %c[%i] stores
    }
  }
}

// -----

module attributes {tile.arch = "sm_80"} {
  tile.kernel "k" warps 8 blocks "1" {
    %i = tile.id block
    %c = tile.channel 2
    tile.role "r" warps 4 registers 128 {
      tile.commit %c[%i]
      // expected-error @below {{cannot share 1 arrivals among its warps}}
      tile.release %c[%i] alone
    }
    tile.role "r" warps 1 registers 128 {
      tile.release %c[%i]
    }
  }
}

// -----

module attributes {tile.arch = "sm_80"} {
  tile.kernel "k" warps 4 blocks "1" {
    // expected-error @below {{must be used by one or two roles, neither of them solo}}
    %h = tile.handoff 1
  }
}

// -----

module attributes {tile.arch = "sm_80"} {
  // expected-error @below {{needs 17 named barriers, but there are 16}}
  tile.kernel "k" warps 8 blocks "1" {
    %i = tile.id block
    %h = tile.handoff 16
    tile.role "r" warps 8 registers 128 {
      tile.await %h[%i]
    }
  }
}
