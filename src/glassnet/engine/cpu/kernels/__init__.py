"""The compiled code of the CPU engine.

Read `backprop.py` first. `../workspace_layout.py` explains the memory layout, and `../strategy.py`
defines packs, thread groups, shards and blocks. From the entry points down:

    epochs.py        the training loop             evaluation.py   outputs, losses and gradients
    batch.py         a step's gradient phase       update.py       a step's update phase
    backprop.py      forward and backward passes   gather.py       data rows into the workspace
    matrices.py      matrix products               elementwise.py  activations, dropout and losses
    sparse.py        the first layer for CSR data  weight_order.py  weights into and out of a job
    bfloat16.py      products at half the precision
    online.py        products for a training block of one row
    single_row.py    a table model's prediction for one row, with a neuron in each lane
    formula_stages.py  the stages of layer norm and residual connections

Most kernels take these arguments:

    layout     the network's sizes, and the offsets of the buffers in `workspace`
    stage      one stage's operation, its layer's sizes, and the offsets of its operands
    workspace  a pointer to one thread's scratch memory
    weights    a pointer to the flat weight vector of one member, or of one pack
    row_count  the number of data rows in the current block
"""
