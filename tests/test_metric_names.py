import pytest

from registry.curves.metrics import choose_score, direction_of


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("max", "top1 val/AP50 mAP50-95(B) F1 val_dice BLEU ep_rew_mean test_return acc@1 mIoU"),
        ("min", "WER val_loss dice_loss top1_err val_mean_squared_error ValLoss eval_perplexity"),
        (None, "lr epoch grad_norm reward_std loss_rate map_size_wer"),
    ],
)
def test_a_direction_is_told_by_words(direction, names):
    assert {name: direction_of(name) for name in names.split()} == dict.fromkeys(
        names.split(), direction
    )


@pytest.mark.parametrize(
    ("names", "score"),
    [
        ("loss train_acc val_loss val_top1 val_top5", "val_top1"),
        ("val_loss test_acc", "val_loss"),
        ("MaxEpRet StdEpRet AverageEpRet EpLen LossPi", "AverageEpRet"),
        ("train_loss test_acc test_loss", "test_acc"),
        ("val_acc_cat val_acc_dog val_loss", "val_loss"),
        ("val_acc_cat val_acc_dog", None),
        ("val/squad/f1", "val/squad/f1"),
        ("eval_loss eval_mean_token_accuracy eval_rewards/chosen", "eval_loss"),
        ("train/loss train/reward train/reward_std", "train/reward"),
        ("rollout/ep_rew_mean eval/mean_reward", "eval/mean_reward"),
        ("val_loss val_iou_0 val_iou_1 val_iou_2", "val_loss"),
        ("val_total_loss val_loss_1 val_loss_2", "val_total_loss"),
        ("val_loss val_auc_2", "val_auc_2"),
        ("val_loss val_dice_coef", "val_dice_coef"),
        ("val_loss val_MulticlassAccuracy", "val_MulticlassAccuracy"),
        ("Train_AverageReturn Eval_AverageReturn", "Eval_AverageReturn"),
        ("eval_accuracy eval_mean_reward eval_margin", "eval_accuracy"),
        ("train_mse_loss val_mse_loss", "val_mse_loss"),
        ("val/mAP_0.5 val/mAP_0.5:0.95", "val/mAP_0.5:0.95"),
        ("total_loss bbox/AP bbox/AP50 bbox/APs bbox/AP-cat", "bbox/AP"),
        ("loss grad_bias_map", None),
        ("best_val_acc val_precision val_acc_step train_acc loss", None),
    ],
)
def test_the_most_telling_metric_is_the_score(names, score):
    for order in (names.split(), names.split()[::-1]):
        assert (choose_score(order) or [None])[0] == score
