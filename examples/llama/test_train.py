def test_training(gpu_step, cost_baseline):
    run = gpu_step.script("train.py", "--batch-size=4", "--layers=2")
    cost_baseline.check(run)
    run.cost.assert_within(gib=70)
